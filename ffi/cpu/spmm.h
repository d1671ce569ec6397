// SpMM: takes a task apart into strips and runs of rows, and finishes their sums.
#pragma once

#include <algorithm>

#include "common/compensated.h"
#include "cpu/kernels.h"
#include "cpu/row_dots.h"
#include "cpu/row_sums.h"
#include "cpu/transpose.h"

namespace jsr::cpu::JSR_LEVEL {

// So many vectors of sums wait on the stack for an epilogue or a transposition.
constexpr size_t kWaiting = 256;

// Whether these columns of the result go around the caches. A result this large would not stay in
// them: reading its lines first only takes bandwidth from b, and drives b out.
JSR_FN bool streams(const SpmmArgs& a, Range columns) {
  constexpr uint64_t kLarge = 16 << 20;
  const size_t size = byte_size(a.out.dtype);
  const size_t edges =
      reinterpret_cast<uintptr_t>(a.out.data) | (a.n | columns.begin | columns.end) * size;
  return a.out.col_stride == 1 && edges % 64 == 0 &&
         a.batch.count * a.out.item_size * size >= kLarge;
}

// The sums of each row fill the start of its R vectors.
template <class A, int W, int R>
__attribute__((noinline)) void finish_waiting(const SpmmArgs& a, uint32_t item, Range rows,
                                              Range columns, typename Simd<A, W>::V* sums) {
  Destination to(a, item, columns.begin);
  Strip<W, R> strip(columns);
  strip.streams = streams(a, columns);
  const size_t height = rows.end - rows.begin, size = byte_size(a.out.dtype);
  const size_t width = columns.end - columns.begin;
  const auto finish = [&] {
    // finish_rows takes a last vector that overlaps the one before it.
    for (size_t i = 0; width != W * R && i < height * R; i += R)
      sums[i + R - 1] = Simd<A, W>::load(reinterpret_cast<const A*>(sums + i) + strip.last);
    finish_rows<A, W, R>(to, strip, rows.begin, height, sums);
  };
  if (a.out.col_stride <= 1) return finish();
  const Rows out{static_cast<char*>(to.out.data), size_t(a.out.col_stride), size};
  alignas(64) char tile[kWaiting * sizeof *sums];
  char* finished = reinterpret_cast<char*>(sums);
  if (a.epilogue.active || a.out.dtype != a.sums) {
    finished = tile;
    to.out.data =
        reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(tile) - rows.begin * W * R * size);
    to.out.row_stride = W * R;
    to.out.col_stride = 1;
    finish();
  }
  transpose({finished, W * R, size}, out.from(0, rows.begin), width, height);
}

// Writes the strip of each row of a run, `pitch` apart, and returns where their entries end.
template <class A, int W, int R, class T, bool kInOrder, class Out>
JSR_FN uint32_t multiply_run(const Factors<T, kInOrder>& f, Style style, Run run, Strip<W, R> strip,
                             Out* out, size_t pitch) {
  if constexpr (W * R == 1 && !kIsComplex<A>) {
    if (f.row_bytes == sizeof(T) && pitch == 1) return dot_run<A>(f, style, run, out);
  }
  return with_holder<T, A>(strip,
                           [&](auto holder) { return sum_run(f, holder, style, run, out, pitch); });
}

// Writes the strip of the sum over `entries`, which may be any number, to the R vectors `totals`.
template <class A, int W, int R, class T, bool kInOrder>
__attribute__((noinline)) void sum_long_row(const Factors<T, kInOrder>& f, Range entries,
                                            Strip<W, R> strip, typename Simd<A, W>::V* totals) {
  typename Simd<A, W>::V sums[R] = {}, errors[R] = {};
  std::fill_n(totals, R, typename Simd<A, W>::V{});
  for (uint32_t begin = entries.begin, end; begin < entries.end; begin = end) {
    end = begin + min(entries.end - begin, kMaxChain);
    multiply_run<A>(f, Style::kPlain, {&end, 1, {begin, end}}, strip, reinterpret_cast<A*>(sums),
                    W * R);
    for (int i = 0; i < R; ++i) flush_sum(totals[i], errors[i] += sums[i]);
  }
}

// How many of a run's first rows have at most kMaxChain entries.
JSR_FN uint32_t count_short_rows(const Run& run) {
  size_t row = 0;
  for (size_t begin = run.entries.begin; row < run.rows; begin = run.end_of(row++, begin)) {
    if (run.end_of(row, begin) - begin > kMaxChain) break;
  }
  return row;
}

// One strip of the rows in a task's chunk.
template <class T, class A, int W, int R, bool kInOrder>
__attribute__((noinline)) void spmm_strip(const SpmmArgs& a, const Task& task, Range columns) {
  using Out = std::conditional_t<kSame<T, int8_t>, A, T>;
  const Strip<W, R> strip(columns);
  const bool plain = !a.epilogue.active && a.out.dtype == kDtype<Out> && a.out.col_stride <= 1;
  const size_t n = a.n;
  Strip<W, R> direct = strip;
  direct.streams = streams(a, columns);
  for (uint32_t item = task.items.begin; item < task.items.end; ++item) {
    const WalkItem walk(a.walk, a.batch, item);
    const Chunk chunk = task.chunking.chunk(walk, a.walk.rows, task.chunk);
    const Factors<T, kInOrder> f{walk.indices,
                                 walk.positions,
                                 a.batch.item<T>(a.values, item),
                                 a.batch.item<T>(a.b, item) + columns.begin,
                                 a.b.row_stride * sizeof(T),
                                 a.walk.cols,
                                 walk.nse};
    const Style style = style_of(walk, a.walk.rows, chunk);
    typename Simd<A, W>::V waiting[kWaiting];
    for (int side = 0; side < 2; ++side) {
      if (!chunk.has_piece[side]) continue;
      A* piece = a.batch.item<A>(a.partials, item) + (2 * task.chunk + side) * n + columns.begin;
      sum_long_row<A>(f, chunk.pieces[side], strip, waiting);
      __builtin_memcpy(static_cast<void*>(piece), waiting,
                       (columns.end - columns.begin) * sizeof(A));
    }
    const bool has_long_rows = walk.nse > kMaxChain && walk.schedule[31 - kLogMaxChain] > 0;
    Run run = whole_rows(walk, chunk);
    for (uint32_t row = chunk.rows.begin; row < chunk.rows.end;
         row += run.rows, run.ends += run.rows) {
      // An epilogue takes several rows at once, so that their long chains of arithmetic overlap.
      run.rows = min<uint32_t>(plain ? UINT32_MAX : kWaiting / R, chunk.rows.end - row);
      if (has_long_rows) run.rows = count_short_rows(run);
      if (run.rows == 0) {
        const Range entries{run.entries.begin, uint32_t(run.end_of(0, run.entries.begin))};
        sum_long_row<A>(f, entries, strip, waiting);
        run.rows = 1, run.entries.begin = entries.end;
      } else if (plain) {
        Out* out = a.batch.item<Out>(a.out, item) + row * n + columns.begin;
        run.entries.begin = multiply_run<A>(f, style, run, direct, out, n);
        continue;
      } else {
        run.entries.begin =
            multiply_run<A>(f, style, run, strip, reinterpret_cast<A*>(waiting), W * R);
      }
      finish_waiting<A, W, R>(a, item, {row, row + run.rows}, columns, waiting);
    }
  }
  if (direct.streams) end_streaming();
}

template <class T, class A>
void spmm(const SpmmArgs& a, const Task& task) {
  // Eight vectors leave registers to spare at every level. Rarer types get fewer kernels.
  constexpr int W = kWidth<A>, R = std::is_floating_point_v<A> && sizeof(T) > 1 ? 8 : 4;
  for_each_strip<W, R>(task.columns, [&](auto width, auto count, Range columns) {
    (a.walk.positions.data ? spmm_strip<T, A, width(), count(), false>
                           : spmm_strip<T, A, width(), count(), true>)(a, task, columns);
  });
}

template <class A>
void join_pieces(const SpmmArgs& a, const Task& task) {
  using S = Simd<A, 1>;
  for (uint32_t item = task.items.begin; item < task.items.end; ++item) {
    const WalkItem walk(a.walk, a.batch, item);
    const auto chunk = [&](uint32_t index) {
      return task.chunking.chunk(walk, a.walk.rows, index);
    };
    const Chunk last = chunk(task.chunk);
    if (!last.has_piece[0]) continue;
    // The row began in the latest chunk that holds anything else.
    uint32_t first = task.chunk - 1;
    while (first > 0 && chunk(first).is_inside_a_row) --first;

    const A* pieces = a.batch.item<A>(a.partials, item);
    for (uint32_t col = task.columns.begin; col < task.columns.end; ++col) {
      typename S::V sum = {};
      for (size_t c = first; c <= task.chunk; ++c)
        sum += S::load(pieces + (2 * c + (c < task.chunk)) * a.n + col);
      finish_rows<A, 1, 1>(Destination(a, item, col), Strip<1, 1>({}), last.rows.begin - 1, 1,
                           &sum);
    }
  }
}

}  // namespace jsr::cpu::JSR_LEVEL
