// SDDMM over a walk, for one matrix with packed rows. It takes rows as spmm_kernel does, and holds
// the row of x in registers. With kSums it is that kernel as well, and each load of b serves both:
// such a pair is the two gradients of a product.
#pragma once

#include "gpu/dots.h"
#include "gpu/spmm_kernel.h"

namespace jsr::gpu {

struct RowDotsLaunch {
  RowView view;
  const void* x;
  float* floats;    // It is there if a span has several panels.
  uint32_t panels;  // in a span
  Split split;
  uint64_t tag;
  PairArgs args;
};

template <class K, bool kSums, class T = typename K::T, class A = typename K::A>
JSR_FN void add_panel(const RowDotsLaunch& launch, uint32_t done) {
  constexpr uint32_t kLanes = 1 << K::kLogLanes;
  constexpr int kTogether = 8;  // entries whose dot products cross the group at once
  RowView view = reread(launch).view;
  if (kSums) view.walk.nse = per_lane(view.walk.nse);
  const uint32_t index = block_id().y * reread(launch).panels + done, panel = per_lane(index);
  if (index * kLanes * K::kStrips * K::V >= view.n) return;
  const auto columns = columns_of<K>(panel, K::kLogLanes, view.n);
  const ReaderOf<K> b = b_of<K>(launch, view, columns);
  Rounds<WalkEntries<T, kSums>> rounds({view.walk, static_cast<const T*>(view.values)},
                                       K::kLogLanes);

  const auto add_unit = [&](uint32_t unit, const Share& share, const Share& next) {
    const ReaderOf<K> x(static_cast<const T*>(reread(launch).x), reread(launch).view.n, 1, columns);
    typename ReaderOf<K>::Loaded left[K::kStrips];
    x.read_if(share.has_row(), x.key(share.row), left);
    A sums[K::kStrips * K::V] = {};
    rounds.each(share, next, [&](const Entry<T, 1>& entry, uint32_t e, uint32_t reach) {
      const uint32_t key = b.key(entry.col, reach && entry.col < reread(launch).view.cols);
      const A value = value_in<K>(entry, key, 0);
      A dot = reach && done > 0 ? *span_float(reread(launch).floats, view.walk.nse, e) : A{};
      for_each_turn<K, kTogether>(reach, [&](uint32_t first) {
        A dots[kTogether] = {};
        JSR_UNROLL
        for (int j = 0; j < kTogether; j += K::U) {
          if (j > 0 && !any_lane(reach > first + j)) break;
          const Gathered<K> rows(b, [&](int u) { return shuffle(key, first + j + u, kLanes); });
          JSR_UNROLL
          for (int u = 0; u < K::U; ++u) dots[j + u] = here(add_dot<K>(A{}, left, rows.strips[u]));
          if constexpr (kSums)
            rows.add_to(sums, [&](int u, int) { return shuffle(value, first + j + u, kLanes); });
        }
        const A total = transposed_sum(dots, kLanes);
        if (reach - 1 - first < kTogether && key != kNoKey) dot += total;
      });
      if (reach) store_span(reread(launch).floats, reread(launch).args.dots, view.walk, e, dot);
    });
    if constexpr (kSums) finish_unit<K>(launch, view.walk, 0, panel, unit, share, columns, sums);
  };
  for_each_unit<K>(launch, view, [&](const Share& share) { rounds.begin(share); }, add_unit);
}

template <class K, bool kSums>
constexpr int kRowDotsBlocks = kSums || K::kStrips * K::V > 4 ? 3 : 4;

template <class K, bool kSums>
JSR_KERNEL(kMaxThreads, (kRowDotsBlocks<K, kSums>))
void row_dots_kernel(JSR_ARGS(RowDotsLaunch) launch) {
  // An entry has the same thread in every panel.
  JSR_NO_UNROLL
  for (uint32_t done = 0; done < reread(launch).panels; ++done) add_panel<K, kSums>(launch, done);

  // Zero for the padding past the last row, or NaN for every entry of an invalid matrix.
  const RowDotsLaunch& now = reread(launch);
  const WalkItem& walk = now.view.walk;
  const uint32_t end = walk.start(now.view.rows);
  const bool is_valid = now.view.is_valid();
  const uint32_t first = (is_valid ? end : 0) + block_id().x * kMaxThreads + thread_id();
  for (uint32_t e = first; e < walk.nse; e += grid_size().x * kMaxThreads)
    store_span(now.floats, now.args.dots, walk, e, is_valid ? 0 : __builtin_nanf(""));
  if (kSums && !is_valid) fill_nan(now.args.out, 0);
}

}  // namespace jsr::gpu
