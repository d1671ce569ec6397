// 2:4 SpMM. Vectors run along the rows of the stored matrix, so a single column of b fills them
// too. Both b and the result are transposed, and a task's sums stay on the stack until they are
// done.
#pragma once

#include "common/pruned.h"
#include "cpu/kernels.h"
#include "cpu/store.h"

namespace jsr::cpu::JSR_LEVEL {

template <int W, class F, int... kLane>
JSR_FN Vec<int32_t, W> each_lane(F f, std::integer_sequence<int, kLane...>) {
  return Vec<int32_t, W>{f(kLane)...};
}

template <int W, class F>
JSR_FN Vec<int32_t, W> each_lane(F f) {
  return each_lane<W>(f, std::make_integer_sequence<int, W>{});
}

// Lane i of the result is lane places[i] of `low` and `high` together.
template <class V, class I>
JSR_FN V pick(V low, V high, I places) {
#if defined(__clang__)
  constexpr int kLanes = sizeof(V) / sizeof(low[0]);
  V picked;
  for (int i = 0; i < kLanes; ++i)
    picked[i] = (places[i] < kLanes ? low : high)[places[i] % kLanes];
  return picked;
#else
  return __builtin_shuffle(low, high, places);
#endif
}

// The two of each four lanes of `low` and `high` that the low bits of `marks` choose.
template <class V, class I>
JSR_FN V pick_kept(V low, V high, I marks) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  // AVX2 shuffles far faster within the halves of a register.
  const auto groups = [&](__m256 both) { return _mm256_permutevar_ps(both, __m256i(marks)); };
  return V(_mm256_blend_ps(groups(_mm256_permute2f128_ps(__m256(low), __m256(high), 0x20)),
                           groups(_mm256_permute2f128_ps(__m256(low), __m256(high), 0x31)), 0xcc));
#else
  return pick(low, high, (marks & 3) | each_lane<sizeof(I) / 4>([](int i) { return i / 2 * 4; }));
#endif
}

// The marks of 2W columns from `col` on. A row's words lie `stride` apart.
template <int W>
JSR_FN Vec<int32_t, W> marks_at(const uint16_t* words, size_t stride, size_t col) {
  const uint16_t* first = words + col / 16 * stride;
  const uint32_t bits = W == 16 ? first[0] | uint32_t{first[stride]} << 16 : first[0] >> col % 16;
  return splat<Vec<int32_t, W>>(int32_t(bits));
}

// One batch item's operands, from the task's first row and column on.
template <class T>
struct PrunedItem {
  const T *values, *b;
  const uint16_t* marks;
  size_t width, stored_rows, k;
};

// Adds the dots of four rows with R rows of b to sums[r][h], over the columns from `begin` to
// `end`. `marks` are those from `begin` on.
template <class T, class A, int W, int R>
__attribute__((noinline, flatten)) void add_pruned_dots(const PrunedItem<T>& at,
                                                        const uint16_t* marks, size_t count,
                                                        A* sums) {
  using S = Simd<A, W>;
  using V = typename S::V;
  V own[4][R] = {};
  size_t col = 0;
  for (; col + 2 * W <= count; col += 2 * W) {
    V low[R] = {}, high[R] = {};
    update(low, [&](V, int r) { return S::load(at.b + r * at.k + col); });
    update(high, [&](V, int r) { return S::load(at.b + r * at.k + col + W); });
    JSR_UNROLL
    for (int h = 0; h < 4; ++h) {
      const auto shifted = marks_at<W>(marks + h * kPrunedSpan / 16, 1, col) >>
                           each_lane<W>([](int i) { return 2 * i; });
      const V kept = S::load(at.values + (h * at.width + col) / 2);
      update(own[h],
             [&](V sum, int r) { return sum + kept * pick_kept(low[r], high[r], shifted); });
    }
  }
  JSR_UNROLL
  for (int i = 0; i < 4 * R; ++i)
    sums[i / 4 * kPrunedSide + i % 4] += total<A, W>(own[i % 4][i / 4]);
  if constexpr (W == 16) {
    if (col == count) return;
    const PrunedItem<T> rest{at.values + col / 2, at.b + col, nullptr, at.width, 0, at.k};
    add_pruned_dots<T, A, 8, R>(rest, marks + col / 16, count - col, sums);
  }
}

// sums[n][m], in rows of kPrunedSide
template <class T, class A>
JSR_FN void multiply_pruned(PrunedItem<T> at, size_t rows, size_t columns, A* sums) {
  for (size_t first = 0; first < at.width; first += kPrunedSpan) {
    const size_t count = min<size_t>(at.width - first, kPrunedSpan);
    // In place, a row's marks would all fall into the same set of the cache.
    uint16_t marks[kPrunedSide][kPrunedSpan / 16];
    for (size_t w = 0; w < count / 16; ++w) {
      for (size_t row = 0; row < rows; ++row)
        marks[row][w] = at.marks[(first / 16 + w) * at.stored_rows + row];
    }
    for (size_t n = 0; n < columns;) {
      constexpr size_t kMost = kVectorBytes == 64 ? 4 : 2;
      const size_t step = columns - n >= kMost ? kMost : 1;
      const auto add =
          step > 1 ? add_pruned_dots<T, A, kWidth<A>, kMost> : add_pruned_dots<T, A, kWidth<A>, 1>;
      for (size_t row = 0; row < rows; row += 4) {
        const PrunedItem<T> own{at.values + (row * at.width + first) / 2,
                                at.b + n * at.k + first,
                                nullptr,
                                at.width,
                                0,
                                at.k};
        add(own, marks[row], count, sums + n * kPrunedSide + row);
      }
      n += step;
    }
  }
}

// So many stored rows are expanded at once. They take half of the registers.
constexpr int kExpanded = kVectorBytes == 64 ? 8 : 4;

// Expands 2W columns of those rows, and adds them to the sums of each of `columns`.
template <class T, class A, int W>
JSR_FN void add_expanded(const PrunedItem<T>& at, size_t row, size_t col,
                         const A (*factors)[kExpanded], size_t columns, A* sums, size_t pitch) {
  using S = Simd<A, W>;
  using V = typename S::V;
  V dense[2][kExpanded];
  JSR_UNROLL
  for (int i = 0; i < 2 * kExpanded; ++i) {
    const int half = i % 2, h = i / 2;
    const V kept = S::load(at.values + ((row + h) * at.width + col) / 2);
    const auto groups = marks_at<W>(at.marks + row + h, at.stored_rows, col) >>
                        each_lane<W>([&](int j) { return half * W + j / 4 * 4; });
    const auto place = each_lane<W>([](int j) { return j % 4; });
    const auto pair = each_lane<W>([&](int j) { return half * W / 2 + j / 4 * 2; });
    const auto is_first = (groups & 3) == place, is_second = (groups >> 2 & 3) == place;
    dense[half][h] = is_first | is_second ? pick(kept, kept, pair - is_second) : V{};
  }
  for (size_t n = 0; n < columns; ++n) {
    JSR_UNROLL
    for (int half = 0; half < 2; ++half) {
      A* own = sums + n * pitch + col + half * W;
      V sum = S::load(own);
      JSR_UNROLL
      for (int h = 0; h < kExpanded; ++h) sum += factors[n][h] * dense[half][h];
      S::store(own, sum);
    }
  }
}

// sums[n][m], in rows of `pitch`
template <class T, class A>
JSR_FN void multiply_pruned_transposed(PrunedItem<T> at, size_t rows, size_t columns, A* sums,
                                       size_t pitch) {
  constexpr int W = kWidth<A>;
  for (size_t row = 0; row < at.stored_rows; row += kExpanded) {
    A factors[kPrunedColumns][kExpanded];
    for (size_t n = 0; n < columns; ++n)
      Simd<A, kExpanded>::store(factors[n], Simd<A, kExpanded>::load(at.b + n * at.k + row));
    // The rows are too short for the processor to notice them in time.
    for (size_t ahead = row + 8; ahead < min(row + 8 + kExpanded, at.stored_rows); ++ahead) {
      for (size_t col = 0; col < rows / 2; col += 64 / sizeof(T))
        __builtin_prefetch(at.values + ahead * at.width / 2 + col);
    }
    size_t col = 0;
    for (; col + 2 * W <= rows; col += 2 * W)
      add_expanded<T, A, W>(at, row, col, factors, columns, sums, pitch);
    if constexpr (W == 16) {
      if (col < rows) add_expanded<T, A, 8>(at, row, col, factors, columns, sums, pitch);
    }
  }
}

// Finishes sums in rows of `pitch`. The number of columns is a multiple of eight.
template <class A>
__attribute__((noinline, flatten)) void finish_tile(const ProductArgs& a, uint32_t item, Range rows,
                                                    Range columns, const A* sums, size_t pitch) {
  constexpr int W = kWidth<A> < 8 ? kWidth<A> : 8;
  const size_t height = rows.end - rows.begin;
  for (uint32_t col = 0; col < columns.end - columns.begin; col += W) {
    Vec<A, W> own[kPrunedRows];
    for (size_t row = 0; row < height; ++row) own[row] = Simd<A, W>::load(sums + row * pitch + col);
    finish_rows<A, W, 1>(Destination(a, item, columns.begin + col), Strip<W, 1>({}), rows.begin,
                         height, own);
  }
}

template <class T, class A>
__attribute__((flatten)) void pruned_spmm(const PrunedSpmmArgs& a, uint32_t item, Range rows,
                                          Range columns) {
  const size_t height = rows.end - rows.begin, count = columns.end - columns.begin;
  const size_t pitch = a.transposed ? pruned_panel(a.n) : kPrunedSide, first = rows.begin;
  const PrunedItem<T> at{
      a.batch.item<T>(a.values, item) + first * (a.transposed ? 1 : a.width()) / 2,
      a.batch.item<T>(a.b, item) + size_t{columns.begin} * a.k,
      a.batch.item<uint16_t>(a.marks, item) + (a.transposed ? first / 16 * a.stored_rows() : first),
      a.width(),
      a.stored_rows(),
      a.k};
  alignas(64) A sums[kPrunedSums];
  __builtin_memset(sums, 0, count * pitch * sizeof(A));
  a.transposed ? multiply_pruned_transposed(at, height, count, sums, pitch)
               : multiply_pruned(at, height, count, sums);
  finish_tile(as_stored(a), item, columns, rows, sums, pitch);
}

}  // namespace jsr::cpu::JSR_LEVEL
