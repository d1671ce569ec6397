// 2:4 SpMM for a wide row-major b. A panel of b lies in the first cache, where a mark picks a row
// by its address. That takes half the multiply-adds of a dense product, and no shuffle.
#pragma once

#include "cpu/pruned_spmm.h"

namespace jsr::cpu::JSR_LEVEL {

// A panel has so many vectors in each row, and so many rows: at most 32 KB.
constexpr int kPanelVectors = 4;
constexpr size_t kPanelDepth = 128;

template <class A>
using PanelRow = Vec<A, kWidth<A>>[kPanelVectors];

// Adds `words` times 16 columns of two stored rows. That is eight chains of multiply-adds.
template <class A>
__attribute__((noinline, flatten)) void add_picked(const PanelRow<A>* panel, size_t words,
                                                   const A* values, size_t pitch,
                                                   const uint16_t* marks, PanelRow<A>* sums) {
  using S = Simd<A, kWidth<A>>;
  using V = typename S::V;
  PanelRow<A> own[2] = {};
  for (size_t w = 0; w < words; ++w, panel += 16, values += 8, marks += kPrunedRows) {
    const size_t places[] = {marks[0], marks[1]};
    JSR_UNROLL
    for (int i = 0; i < 16; ++i) {
      const int h = i % 2, j = i / 2;
      const V* row = panel[places[h] >> 2 * j & 3];
      const V value = S::broadcast(values + h * pitch + j);
      update(own[h],
             [&](V sum, int r) { return sum + value * row[j / 2 * 4 * kPanelVectors + r]; });
    }
  }
  JSR_UNROLL
  for (int h = 0; h < 2; ++h) update(sums[h], [&](V sum, int r) { return sum + own[h][r]; });
}

// Widens `count` elements, a multiple of eight.
template <class A, class T>
JSR_FN void widen(const T* from, size_t count, A* to) {
  constexpr int W = kWidth<A>;
  size_t i = 0;
  for (; i + W <= count; i += W) Simd<A, W>::store(to + i, Simd<A, W>::load(from + i));
  if constexpr (W > 8) {
    if (i < count) Simd<A, 8>::store(to + i, Simd<A, 8>::load(from + i));
  }
}

template <class T, class A>
__attribute__((flatten)) void pruned_strip(const PrunedSpmmArgs& a, uint32_t item, Range rows,
                                           Range columns) {
  constexpr int W = kWidth<A>;
  const size_t height = rows.end - rows.begin, count = columns.end - columns.begin, k = a.k;
  const T *values = a.batch.item<T>(a.values, item) + rows.begin * k / 2,
          *b = a.batch.item<T>(a.b, item) + columns.begin;
  const uint16_t* all_marks = a.batch.item<uint16_t>(a.marks, item) + rows.begin;
  PanelRow<A> panel[kPanelDepth], sums[kPrunedRows];
  __builtin_memset(sums, 0, height * sizeof sums[0]);
  if (count < W * kPanelVectors) __builtin_memset(panel, 0, sizeof panel);
  for (size_t first = 0; first < k; first += kPanelDepth) {
    const size_t depth = min(k - first, kPanelDepth);
    for (size_t i = 0; i < depth; ++i)
      widen(b + (first + i) * a.n, count, reinterpret_cast<A*>(panel[i]));
    uint16_t marks[kPanelDepth / 16][kPrunedRows];
    for (size_t w = 0; w < depth / 16; ++w)
      __builtin_memcpy(marks[w], all_marks + (first / 16 + w) * a.m, height * sizeof(uint16_t));
    for (size_t row = 0; row < height; row += 2) {
      const T* own = values + (row * k + first) / 2;
      // The rows are too short for the processor to notice them in time.
      for (size_t i = 0; i < depth / 2; i += 64 / sizeof(T)) {
        prefetch(own, 2 * k + i);
        prefetch(own, 5 * k / 2 + i);
      }
      if constexpr (kSame<T, A>) {
        add_picked(panel, depth / 16, own, k / 2, marks[0] + row, sums + row);
      } else {
        A wide[2][kPanelDepth / 2];
        for (int h = 0; h < 2; ++h) widen(own + h * k / 2, depth / 2, wide[h]);
        add_picked(panel, depth / 16, wide[0], kPanelDepth / 2, marks[0] + row, sums + row);
      }
    }
  }
  if (count == W * kPanelVectors) {
    return finish_rows<A, W, kPanelVectors>(Destination(a, item, columns.begin),
                                            Strip<W, kPanelVectors>(columns), rows.begin, height,
                                            sums[0]);
  }
  finish_tile(a, item, rows, columns, reinterpret_cast<const A*>(sums), W * kPanelVectors);
}

template <class T, class A>
void pruned_wide(const PrunedSpmmArgs& a, uint32_t item, Range rows, Range columns) {
  constexpr uint32_t kStep = kWidth<A> * kPanelVectors;
  for (uint32_t col = columns.begin; col < columns.end; col += kStep)
    pruned_strip<T, A>(a, item, rows, {col, min(col + kStep, columns.end)});
}

}  // namespace jsr::cpu::JSR_LEVEL
