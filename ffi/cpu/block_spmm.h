// Block SpMM: a tile of H result rows by R vectors stays in registers, so that each load of b
// serves H rows and each value R vectors.
#pragma once

#include "common/blocks.h"
#include "common/compensated.h"
#include "cpu/kernels.h"
#include "cpu/store.h"

namespace jsr::cpu::JSR_LEVEL {

// Writes to `out` rows `top` to `top + H` of some blocks, against one strip of b. Of each block
// it takes the columns `depths`.
template <class T, class A, int W, int R, int H, class V = typename Simd<A, W>::V>
__attribute__((noinline, flatten)) void sum_blocks(const BlockSpmmArgs& a, const WalkItem& walk,
                                                   const T* values, const T* b, Range blocks,
                                                   Range depths, uint32_t top, Strip<W, R> strip,
                                                   V* out) {
  using S = Simd<A, W>;
  const size_t down = a.block.row_stride(), across = a.block.col_stride(), n = a.b.row_stride;
  values += top * down + depths.begin * across;
  b += depths.begin * n;
  V sums[H][R] = {};
  for (uint32_t e = blocks.begin; e < blocks.end; ++e) {
    const size_t col = walk.indices[e];
    if (col >= a.walk.cols) continue;
    const T* value = values + a.block.start(walk.position(e));
    const T* source = b + col * a.block.cols * n;
    for (ptrdiff_t left = min<size_t>(depths.end, a.k - col * a.block.cols) - depths.begin;
         left > 0; --left) {
      V x[R] = {};
      update(x, [&](V, int i) { return S::load(source + strip.offset(i)); });
      JSR_UNROLL
      for (int h = 0; h < H; ++h) {
        const V factor = S::broadcast(value + h * down);
        update(sums[h], [&](V sum, int i) { return S::multiply_add(factor, x[i], sum); });
      }
      value += across;
      source += n;
    }
  }
  JSR_UNROLL
  for (int i = 0; i < H * R; ++i) out[i] = sums[i / R][i % R];
}

// sum_blocks for a row of more than kMaxChain terms.
template <class T, class A, int W, int R, int H, class V = typename Simd<A, W>::V>
__attribute__((noinline)) void sum_many_blocks(const BlockSpmmArgs& a, const WalkItem& walk,
                                               const T* values, const T* b, Range blocks,
                                               uint32_t top, Strip<W, R> strip, V* totals) {
  V sums[H * R], errors[H * R] = {};
  for (int i = 0; i < H * R; ++i) totals[i] = V{};
  const uint32_t step = max(kMaxChain / a.block.cols, 1u);
  for (uint32_t e = blocks.begin; e < blocks.end; e += step) {
    for (uint32_t depth = 0; depth < a.block.cols; depth += kMaxChain) {
      sum_blocks<T, A, W, R, H>(a, walk, values, b, {e, min(e + step, blocks.end)},
                                {depth, min(depth + kMaxChain, a.block.cols)}, top, strip, sums);
      for (int i = 0; i < H * R; ++i) flush_sum(totals[i], errors[i] += sums[i]);
    }
  }
}

// Rows `top` to `top + H` of one row of blocks, against one strip of b.
template <class T, class A, int W, int R, int H>
JSR_FN void block_tile(const BlockSpmmArgs& a, const WalkItem& walk, const T* values, const T* b,
                       Range blocks, uint32_t top, size_t row, Strip<W, R> strip,
                       const Destination& to) {
  typename Simd<A, W>::V sums[H * R];
  if (uint64_t{blocks.end - blocks.begin} * a.block.cols > kMaxChain) {
    sum_many_blocks<T, A, W, R, H>(a, walk, values, b, blocks, top, strip, sums);
  } else {
    sum_blocks<T, A, W, R, H>(a, walk, values, b, blocks, {0, a.block.cols}, top, strip, sums);
  }
  finish_rows<A, W, R>(to, strip, row, H, sums);
}

template <class T, class A, int W, int R>
__attribute__((flatten)) void block_strip(const BlockSpmmArgs& a, const Task& task, Range columns) {
  const Strip<W, R> strip(columns);
  for (uint32_t item = task.items.begin; item < task.items.end; ++item) {
    const WalkItem walk(a.walk, a.batch, item);
    const T *values = a.batch.item<T>(a.values, item),
            *b = a.batch.item<T>(a.b, item) + columns.begin;
    const Destination to(a, item, columns.begin);
    for_each_row(
        walk, task.chunking.chunk(walk, a.walk.rows, task.chunk), [&](size_t band, Range blocks) {
          const size_t first = band * a.block.rows;
          const uint32_t rows = min<size_t>(a.block.rows, a.m - first);
          uint32_t top = 0;
          // Narrow strips need more rows to hide the latency of a multiply-add.
          if constexpr (kSame<A, float> && R == 1 && W == kWidth<A>) {
            for (; top + 8 <= rows; top += 8)
              block_tile<T, A, W, R, 8>(a, walk, values, b, blocks, top, first + top, strip, to);
          }
          for (; top + 4 <= rows; top += 4)
            block_tile<T, A, W, R, 4>(a, walk, values, b, blocks, top, first + top, strip, to);
          for (; top < rows; ++top)
            block_tile<T, A, W, R, 1>(a, walk, values, b, blocks, top, first + top, strip, to);
        });
  }
}

template <class T, class A>
void block_spmm(const BlockSpmmArgs& a, const Task& task) {
  // Four rows of these, and one of b, fill the 32 registers of AVX-512 or the 16 of the others.
  constexpr int R = kVectorBytes == 64 ? 4 : 2;
  for_each_strip<kWidth<A>, R>(task.columns, [&](auto width, auto count, Range columns) {
    block_strip<T, A, width(), count()>(a, task, columns);
  });
}

}  // namespace jsr::cpu::JSR_LEVEL
