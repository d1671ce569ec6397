// The CPU's sparse-sparse kernels, compiled once for each SIMD level.
#include "cpu/level_tag.h"
// The tag comes first.
#include "cpu/simd.h"
#include "cpu/spgemm_kernels.h"

namespace jsr::cpu::JSR_LEVEL {
namespace {

// Calls body(e) for each entry in order. The compiler's own unrolling costs short rows too much.
template <class F>
void in_fours(Range entries, F body) {
  size_t e = entries.begin;
  for (; e + 4 <= entries.end; e += 4) body(e), body(e + 1), body(e + 2), body(e + 3);
  for (; e < entries.end; ++e) body(e);
}

// One batch item and one worker's row, whose slot `cols` takes whatever is out of range.
template <class A>
struct Rows {
  SpgemmItem<A> in;
  A* sums;
  uint32_t cols;

  A& slot(uint32_t col) const { return sums[min(col, cols)]; }

  // Calls add(column, term) for each path of a row of `length` entries. It stops and returns false
  // if one entry could get more than about kMaxChain terms: from many steps, or from duplicates.
  template <class F>
  bool for_each_path(Range steps, uint32_t length, F add) const {
    if (steps.end - steps.begin > kMaxChain) return false;
    const uint32_t max_count = max(length, kMaxChain);
    for (size_t step = steps.begin; step < steps.end; ++step) {
      const A factor = in.source[in.outer.position(step)];
      const Range paths = in.paths(step);
      if (__builtin_expect(paths.end - paths.begin > max_count, 0)) return false;
      in_fours(paths, [&](size_t e) { add(in.inner.indices[e], factor * in.inner_values[e]); });
    }
    return true;
  }

  // A push of any row. The dense row holds recent terms, and `out` the totals.
  __attribute__((noinline)) void push_long_row(Range steps, Range entries) const {
    const auto for_each_entry = [&](auto body) {
      for (uint32_t e = entries.begin; e < entries.end; ++e)
        body(in.out[in.table.position(e)], slot(in.table.indices[e]));
    };
    const auto flush = [&] {
      // Duplicates in the pattern share a slot, so all read it before any writes it.
      sums[cols] = A{};
      for_each_entry([](A& total, A sum) { total = total + sum; });
      for_each_entry([](A&, A& sum) { sum = A{}; });
    };
    for_each_entry([](A& total, A& sum) { total = sum = A{}; });
    const uint32_t max_count = max(entries.end - entries.begin, kMaxChain / 2);
    uint64_t count = 0;
    for (uint32_t step = steps.begin; step < steps.end; ++step) {
      const A factor = in.source[in.outer.position(step)];
      const Range paths = in.paths(step);
      for (uint32_t begin = paths.begin, end; begin < paths.end; begin = end) {
        end = begin + min(paths.end - begin, max_count);
        in_fours({begin, end}, [&](size_t e) {
          A& sum = slot(in.inner.indices[e]);
          sum = sum + factor * in.inner_values[e];
        });
        if (++count % (kMaxChain / 2) == 0 || end < paths.end) flush();
      }
    }
    flush();
  }

  // A row that fits one register needs no memory: each path adds to the lanes that have its column.
  // It writes a whole register, so later rows must follow.
  void push_in_a_register(Range steps, Range entries) const {
    const uint32_t first = entries.begin;
    using Sums = Vec<A, kWidth<A>>;
    const auto own = read<Vec<uint32_t, kWidth<A>>>(in.table.indices + first);
    Sums sum{};
    if (!for_each_path(steps, 0,
                       [&](uint32_t col, A term) { sum = own == col ? sum + term : sum; }))
      return push_long_row(steps, entries);
    write<sizeof sum>(in.out + first, own < cols ? sum : Sums{});
  }

  // The entries before `limit` are this chunk's.
  void push(Range steps, Range entries, [[maybe_unused]] uint32_t limit) const {
    const uint32_t length = entries.end - entries.begin;
    if (length == 0) return;
    if constexpr (sizeof(A) == 4) {
      if (length <= kWidth<A> && entries.begin + kWidth<A> <= limit && !in.table.positions)
        return push_in_a_register(steps, entries);
    }
    // A vector store does the work of about four scattered ones. Slots outside the pattern may
    // collect garbage, which nothing reads.
    if (length > cols / 4) {
      __builtin_memset(static_cast<void*>(sums), 0, cols * sizeof(A));
    } else {
      in_fours(entries, [&](size_t e) { slot(in.table.indices[e]) = A{}; });
    }
    const bool is_done = for_each_path(steps, length, [&](uint32_t col, A term) {
      if (__builtin_expect(col < cols, 1)) sums[col] = sums[col] + term;
    });
    if (!is_done) return push_long_row(steps, entries);
    sums[cols] = A{};
    if (in.table.positions) {
      for (uint32_t e = entries.begin; e < entries.end; ++e)
        in.out[in.table.position(e)] = slot(in.table.indices[e]);
    } else {
      in_fours(entries, [&](size_t e) { in.out[e] = slot(in.table.indices[e]); });
    }
  }

  A dot(Range paths) const {
    // Two sums take turns, which hides the latency of adding.
    A sum{}, other{};
    in_fours(paths, [&](size_t e) {
      const A found = slot(in.inner.indices[e]);
      const A next = is_absent(found) ? sum : sum + found * in.inner_values[e];
      sum = other;
      other = next;
    });
    return sum + other;
  }

  __attribute__((noinline)) A dot_long_row(Range paths) const {
    A total{}, sum{};
    for (uint32_t begin = paths.begin; begin < paths.end; begin += kMaxChain)
      flush_sum(total, sum = sum + dot({begin, min(begin + kMaxChain, paths.end)}));
    return total;
  }

  void pull(Range steps, Range entries) const {
    if (steps.begin == steps.end) return;
    for (uint32_t e = entries.begin; e < entries.end; ++e) {
      A& sum = slot(in.table.indices[e]);
      sum = present_sum(sum, in.source[in.table.position(e)]);
    }
    sums[cols] = absent<A>();
    for (uint32_t e = steps.begin; e < steps.end; ++e) {
      const Range paths = in.paths(e);
      in.out[in.outer.position(e)] =
          paths.end - paths.begin > kMaxChain ? dot_long_row(paths) : dot(paths);
    }
    in_fours(entries, [&](size_t e) { slot(in.table.indices[e]) = absent<A>(); });
  }
};

template <class A, bool kPulls>
__attribute__((flatten, noinline)) void run(const SpgemmArgs& a, uint32_t item, Chunking chunking,
                                            uint32_t index, void* sums) {
  const Rows<A> rows{{a, item}, static_cast<A*>(sums), a.table.cols};
  const SpgemmItem<A>& in = rows.in;
  const Chunk chunk = chunking.chunk(in.outer, a.outer.rows, index);
  // Like the steps, the table's entries never go backwards.
  uint32_t begin = in.table.start(chunk.rows.begin);
  const uint32_t limit = in.table.start(chunk.rows.end);
  for_each_row(in.outer, chunk, [&](uint32_t row, Range steps) {
    const Range entries{begin, max(begin, min(in.table.indptr[row + 1], limit))};
    kPulls ? rows.pull(steps, entries) : rows.push(steps, entries, limit);
    begin = entries.end;
  });
  if (index + 1 < chunking.count) return;
  const WalkItem result = kPulls ? in.outer : in.table;
  for (uint32_t e = result.start(a.outer.rows); e < result.nse; ++e)
    in.out[result.position(e)] = A{};
}

}  // namespace

void spgemm(const SpgemmArgs& a, uint32_t item, Chunking chunking, uint32_t chunk, void* sums) {
  visit_sums(a.out.dtype, [&](auto sum) {
    using A = typename decltype(sum)::type;
    (a.pulls ? run<A, true> : run<A, false>)(a, item, chunking, chunk, sums);
  });
}

}  // namespace jsr::cpu::JSR_LEVEL
