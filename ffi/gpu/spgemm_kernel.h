// The sparse-sparse kernels. A workgroup takes one row at a time, and keeps its table in shared
// memory if it fits.
//
// A push spreads each row of `inner` over the threads, with a barrier between rows. Ascending
// columns cannot collide, so sums need no atomics and have a fixed order. A pull only reads the
// table, and sums across lanes.
#pragma once

#include "gpu/fill_nan.h"
#include "gpu/row_table.h"
#include "gpu/variant.h"
#include "gpu/wave.h"
// The arch layer comes first.
#include "common/spgemm.h"

namespace jsr::gpu {

struct SpgemmLaunch {
  SpgemmArgs args;
  Range classes;     // of the table's schedule: the rows that this launch takes
  uint32_t slots;    // of the hash table in shared memory; 0 for a dense row
  uint32_t longest;  // of the rows that it takes; longer ones go to global memory
  uint32_t lanes;    // that share a sum in a pull

  // The places of this launch's rows in the table's schedule, and the row at one of them.
  JSR_FN Range rows(const WalkItem& table) const {
    return {min(table.schedule[classes.begin], args.table.rows),
            min(table.schedule[classes.end], args.table.rows)};
  }

  JSR_FN uint32_t row(const WalkItem& table, uint32_t place) const {
    return min(table.schedule[kClasses + 1 + place], args.table.rows - 1);
  }
};

// An entry of `outer`: its value, and the row of `inner` that it leads to.
template <class A>
struct alignas(16) Step {
  Range paths;
  A factor;
};

// Shared memory holds a step for each thread, the team's words, the sums and then the keys.
template <class A>
constexpr uint32_t kBytesPerThread = sizeof(Step<A>) + 4 * Team::kTagsPerThread;
constexpr uint32_t kVoteBytes = 4 * Team::kVoteWords;

template <class A>
struct SparseRow {
  const SpgemmItem<A>& in;
  Team& team;
  RowTable<A> table;
  Range steps, entries;  // of `outer` and of the table's walk

  // Pieces of `inner` in flight. A piece has an entry for each thread.
  static constexpr int U = 32 / sizeof(A);

  struct Path {
    uint32_t col, before;  // its column, and that of the thread before
    A factor, value;
  };

  struct Cursor {
    uint32_t step, done;
  };

  template <class F>
  JSR_FN static void share(Range range, F body) {
    for (uint32_t i = range.begin + thread_id(); i < range.end; i += block_threads()) body(i);
  }

  JSR_FN uint32_t column(uint32_t entry) const { return load_readonly(in.table.indices + entry); }

  // Gives each of the row's columns a slot that holds `empty`. A barrier must follow.
  JSR_FN void open(A empty) const {
    if (table.size == 0) return share({0, table.cols}, [&](uint32_t i) { table.sums[i] = empty; });
    for (uint64_t i = thread_id(); i < table.size; i += block_threads()) {
      table.keys[i] = kNone;
      table.sums[i] = empty;
    }
    barrier();
    share(entries, [&](uint32_t e) { table.insert(column(e)); });
  }

  // Calls body(entry, slot) for each of the row's entries.
  template <class F>
  JSR_FN void for_each_slot(F body) const {
    constexpr int V = 4;
    for (uint32_t first = entries.begin + thread_id(); first < entries.end;
         first += V * block_threads()) {
      uint32_t slots[V];
      JSR_UNROLL
      for (int v = 0; v < V; ++v)
        slots[v] = column(min(first + v * block_threads(), entries.end - 1));
      table.find(slots);
      JSR_UNROLL
      for (int v = 0; v < V; ++v) {
        if (const uint32_t e = first + v * block_threads(); e < entries.end) body(e, slots[v]);
      }
    }
  }

  // This thread's part of the next piece. Nothing here waits for a load from global memory.
  JSR_FN Path take(const Step<A>* staged, uint32_t count, Cursor& at) const {
    const Step<A> step = staged[min(at.step, count - 1)];
    const uint32_t first = step.paths.begin + at.done, e = first + thread_id();
    Path path{kNone, 0, step.factor, {}};
    if (at.step < count && e < step.paths.end) {
      path.col = load_readonly(in.inner.indices + e);
      path.value = load_readonly(in.inner_values + e);
      path.before = thread_id() > 0 ? load_readonly(in.inner.indices + e - 1) : kNone;
    }
    at = first + block_threads() < step.paths.end && at.step < count
             ? Cursor{at.step, at.done + block_threads()}
             : Cursor{at.step + 1, 0};
    return path;
  }

  JSR_FN void add(uint32_t slot, const Path& path) const {
    table.sums[slot] = multiply_add(path.factor, path.value, table.sums[slot]);
  }

  // Adds the staged steps from `at` on. `chain` counts the terms that one slot may have received,
  // and duplicates end the call early once it passes kMaxChain / 2.
  JSR_FN void add_staged(const Step<A>* staged, uint32_t count, Cursor& at, uint32_t& chain) const {
    while (at.step < count) {
      const Cursor start = at;
      Path mine[U];
      uint32_t slots[U];
      bool may_collide = false;
      JSR_UNROLL
      for (int u = 0; u < U; ++u) mine[u] = take(staged, count, at);
      JSR_UNROLL
      for (int u = 0; u < U; ++u) {
        slots[u] = mine[u].col;
        may_collide |= mine[u].before >= mine[u].col;
      }
      table.find(slots);
      if (!team.any(may_collide && thread_id() > 0)) {
        JSR_UNROLL
        for (int u = 0; u < U; ++u) {
          if (u > 0) barrier();
          if (slots[u] != kNone) add(slots[u], mine[u]);
        }
        continue;
      }
      // A row that is not ascending is seldom alone, so the rest goes the careful way too.
      for (at = start; at.step < count && chain < kMaxChain / 2;) {
        const Path path = take(staged, count, at);
        const uint32_t slot = table.find(path.col);
        chain += team.in_order(slot, [&] { add(slot, path); });
      }
      return;
    }
  }

  // In a dense row, slots outside the pattern collect garbage, which nothing reads.
  // A long sum takes several calls, each of which adds its table to the result. `progress` counts
  // the row's steps, and is zero before the first call and after the last.
  JSR_FN void push(Cursor& progress) const {
    Step<A>* staged = static_cast<Step<A>*>(shared_memory());
    const uint32_t is_resumed = progress.step | progress.done;
    open(A{});
    uint32_t first = steps.begin + progress.step, chain = 0;
    Cursor at{0, progress.done};
    while (first < steps.end && chain < kMaxChain / 2) {
      if (const uint32_t e = first + thread_id(); e < steps.end)
        staged[thread_id()] = {in.paths(e), load_readonly(in.source + in.outer.position(e))};
      barrier();
      const uint32_t count = min(steps.end - first, block_threads());
      add_staged(staged, count, at, chain);
      first += min(at.step, count), chain += count, at.step = 0;
    }
    progress = first < steps.end ? Cursor{first - steps.begin, at.done} : Cursor{0, 0};
    barrier();
    for_each_slot([&](uint32_t e, uint32_t slot) {
      A& total = in.out[in.table.position(e)];
      const A sum = slot == kNone ? A{} : table.sums[slot];
      total = here(is_resumed) ? total + sum : sum;
    });
  }

  JSR_FN void load_table() const {
    open(absent<A>());
    for (uint32_t first = entries.begin; first < entries.end; first += block_threads()) {
      const uint32_t e = first + thread_id();
      const bool inside = e < entries.end;
      const uint32_t col = inside ? column(e) : kNone;
      const A value = inside ? load_readonly(in.source + in.table.position(e)) : A{};
      const bool may_collide = team.any(inside && thread_id() > 0 && column(e - 1) >= col);
      const uint32_t slot = table.find(col);
      const auto add = [&] { table.sums[slot] = present_sum(table.sums[slot], value); };
      if (may_collide) {
        team.in_order(slot, add);
      } else if (slot != kNone) {
        add();
      }
    }
    barrier();
  }

  JSR_FN void pull(uint32_t lanes) const {
    load_table();
    const uint32_t lane = thread_id() & (lanes - 1), group = thread_id() / lanes;
    for (uint32_t first = steps.begin; first < steps.end; first += block_threads() / lanes) {
      const uint32_t step = first + group;
      const Range own = step < steps.end ? in.paths(step) : Range{0, 0};
      A sum[1] = {}, total{};
      for (uint32_t e = own.begin + lane; e < own.end; e += lanes) {
        const A value = load_readonly(in.inner_values + e);
        const uint32_t slot = table.find(load_readonly(in.inner.indices + e));
        const A found = slot == kNone ? absent<A>() : table.sums[slot];
        if (!is_absent(found)) sum[0] = multiply_add(found, value, sum[0]);
        if (e % kMaxChain < lanes) flush_sum(total, sum[0]);
      }
      sum[0] = sum[0] + total;
      sum_lanes(sum, 1, lanes);
      if (lane == 0 && step < steps.end) in.out[in.outer.position(step)] = sum[0];
    }
  }
};

// The launch that takes the shortest rows also clears the result's padding.
template <class A>
JSR_FN void clear_padding(const WalkItem& result, uint32_t rows, A* out) {
  const uint64_t first = result.start(rows) + uint64_t{block_id().x} * block_threads();
  for (uint64_t e = first + thread_id(); e < result.nse; e += grid_size().x * block_threads())
    out[result.position(e)] = A{};
}

template <class A, bool kPulls>
JSR_KERNEL(kMaxThreads, sizeof(A) <= 8 ? 4 : 3)
void spgemm_kernel(JSR_ARGS(SpgemmLaunch) given) {
  char* memory = static_cast<char*>(shared_memory());
  Team team(reinterpret_cast<uint32_t*>(memory + block_threads() * sizeof(Step<A>)));
  A* sums = reinterpret_cast<A*>(memory + block_threads() * kBytesPerThread<A> + kVoteBytes);

  for_each_item<const Batch&>(given, [&](const SpgemmLaunch& launch, uint32_t item) {
    const SpgemmArgs& a = launch.args;
    const SpgemmItem<A> in(a, item);
    const uint32_t rows = a.table.rows, cols = per_lane(a.table.cols);
    const Range own = launch.rows(in.table);
    if (!a.is_valid(item)) return fill_nan(a.out, item);
    if (launch.classes.end == kClasses) clear_padding(kPulls ? in.outer : in.table, rows, in.out);
    typename SparseRow<A>::Cursor progress{0, 0};
    for (uint32_t i = own.begin + block_id().x; i < own.end;
         i += progress.step | progress.done ? 0 : grid_size().x) {
      const uint32_t row = reread(given).row(in.table, i), slots = reread(given).slots;
      const Range steps = in.outer.entries(row), entries = in.table.entries(row);
      const uint32_t length = entries.end - entries.begin;
      if (kPulls ? steps.begin == steps.end : length == 0) continue;
      const auto run = [&](const RowTable<A>& table) {
        const SparseRow<A> work{in, team, table, steps, entries};
        barrier();
        if constexpr (kPulls) {
          work.pull(launch.lanes);
        } else {
          work.push(progress);
        }
      };
      if (slots == 0 || length <= reread(given).longest) {
        const uint32_t size = min<uint64_t>(slots, 4 * uint64_t{length} + 1);
        run({reinterpret_cast<uint32_t*>(sums + slots), sums, size, cols});
      } else {
        const SpgemmArgs& now = reread(given).args;
        const uint64_t first = 2 * uint64_t{entries.begin};
        run({now.batch.item<uint32_t>(now.keys, item) + first,
             now.batch.item<A>(now.sums, item) + first, 2 * length, cols});
      }
    }
  });
}

constexpr uint32_t kShortRow = 16;

// A push for rows of at most kShortRow entries. Each has a thread, which follows all of the row's
// paths and adds those that end in its column.
template <class A>
JSR_KERNEL(kMaxThreads, 4)
void short_rows_kernel(JSR_ARGS(SpgemmLaunch) given) {
  for_each_item<const Batch&>(given, [&](const SpgemmLaunch& launch, uint32_t item) {
    const SpgemmArgs& a = launch.args;
    const SpgemmItem<A> in(a, item);
    const Range own = launch.rows(in.table);
    if (!a.is_valid(item)) return fill_nan(a.out, item);
    clear_padding(in.table, a.table.rows, in.out);
    const uint32_t groups = block_threads() / kShortRow;
    for (uint32_t i = own.begin + block_id().x * groups + thread_id() / kShortRow; i < own.end;
         i += grid_size().x * groups) {
      const uint32_t row = launch.row(in.table, i);
      const Range steps = in.outer.entries(row), entries = in.table.entries(row);
      const uint32_t entry = entries.begin + thread_id() % kShortRow;
      if (entry >= entries.end) continue;
      const uint32_t col = load_readonly(in.table.indices + entry);
      A total{}, sum{};
      for (uint32_t step = steps.begin, count = 0; step < steps.end; ++step) {
        const A factor = load_readonly(in.source + in.outer.position(step));
        const Range paths = in.paths(step);
        for (uint32_t e = paths.begin; e < paths.end; ++e) {
          const A value = load_readonly(in.inner_values + e);
          if (load_readonly(in.inner.indices + e) != col) continue;
          sum = multiply_add(factor, value, sum);
          if (++count % kMaxChain == 0) flush_sum(total, sum);
        }
      }
      in.out[in.table.position(entry)] = col < a.table.cols ? total + sum : A{};
    }
  });
}

}  // namespace jsr::gpu
