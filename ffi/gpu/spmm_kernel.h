// SpMM over a walk. Grid x strides over the schedule's units, y over panels of columns, z over the
// batch. Each sum has a fixed order and one writer.
#pragma once

#include "gpu/pieces.h"
#include "gpu/row_view.h"

namespace jsr::gpu {

struct SpmmLaunch {
  RowView view;
  Split split;
  uint64_t tag;  // of the counters of pieces
  SpmmArgs args;
  uint32_t mean_row;
};

template <class K, class Launch, class A = typename K::A>
JSR_FN void store_sums(const Launch& launch, uint32_t item, uint32_t row,
                       Columns<K::V, K::kPacked> columns, A (&sums)[K::kStrips * K::V]) {
  if constexpr (!K::kBatched) {
    const RowView& view = reread(launch).view;
    if (view.plain) {
      JSR_UNROLL
      for (int s = 0; s < K::kStrips; ++s) {
        A strip[K::V] = {};
        take_first(sums, strip);
        const StripIo<K::V, K::kPacked, NoBatch> io{{}, 0, row, columns.of_strip(s)};
        if (io.columns.has(0)) io.template store<typename K::T>({{view.plain}, view.n, 1}, strip);
      }
      return;
    }
  }
  JSR_NO_UNROLL
  for (int s = 0; s < K::kStrips && columns.of_strip(s).has(0); ++s) {
    using Io = StripIo<K::V, K::kPacked, typename K::B>;
    const SpmmArgs& a = reread(launch).args;
    A strip[K::V] = {};
    take_first(sums, strip);
    finish<A>(a.epilogue, a.out, Io{a.batch, item, row, columns.of_strip(s)}, strip);
  }
}

// Adds up the parts and pieces of a unit's rows, and stores those that are complete and `wanted`.
template <class K, class Launch, class A = typename K::A>
JSR_FN void finish_unit(const Launch& launch, const WalkItem& walk, uint32_t item, uint32_t panel,
                        uint32_t unit, const Share& share, Columns<K::V, K::kPacked> columns,
                        A (&sums)[K::kStrips * K::V], bool wanted = true) {
  columns.first = here(columns.first);
  bool is_whole = sum_parts<K>(share, split_of<K>(reread(launch).split), sums);
  if (__builtin_expect(!K::kRepairs && share.is_piece, 0))
    is_whole = join_pieces<K>(launch, walk, item, panel, unit, share, columns, sums);
  if (is_whole && wanted) store_sums<K>(launch, item, share.row, columns, sums);
}

// Copies a group's strips from the draft, unless one of them holds a NaN.
template <class K, class T = typename K::T>
JSR_FN bool keeps_draft(const SpmmArgs& a, uint32_t item, const Share& share, int log_lanes,
                        Columns<K::V, true> columns) {
  const StripIo<K::V, true, typename K::B> io{a.batch, item, share.row, columns};
  const uint32_t lanes = 1u << log_lanes;
  const bool inside = share.has_row() && columns.has(0);
  typename K::A draft[K::V] = {};
  if (inside) io.template load<T>(a.draft, draft);
  bool has_nan = false;
  JSR_UNROLL
  for (const auto x : draft) has_nan |= x != x;
  if (ballot(has_nan) >> (lane_id() & ~(lanes - 1)) & ((uint64_t{1} << lanes) - 1)) return false;
  if (inside && share.part(log_lanes) == 0) io.template store<T>(a.out, draft);
  return true;
}

template <class K>
JSR_KERNEL(kMaxThreads, K::kBlocks)
void spmm_kernel(JSR_ARGS(SpmmLaunch) launch) {
  using T = typename K::T;
  for_each_item<typename K::B>(launch, [&](const SpmmLaunch& before, uint32_t item) {
    const RowView view = view_of<K>(before, item);
    const int log_lanes = split_of<K>(before.split).lanes;
    const uint32_t panel = view.first_panel + block_id().y;
    const auto columns =
        K::kOneColumn ? columns_of<K>(0, 0, 1) : columns_of<K>(panel, log_lanes, view.n);
    const ReaderOf<K> b = b_of<K>(before, view, columns);
    RowSummer<K, WalkEntries<T>> summer({view.walk, static_cast<const T*>(view.values)}, log_lanes);
    const auto add_unit = [&](uint32_t unit, const Share& share, const Share& next) {
      bool kept = false;
      if constexpr (K::kRepairs) {
        kept = keeps_draft<K>(reread(launch).args, item, share, log_lanes, columns);
        if (kept) summer.skip();
      }
      typename K::A sums[K::kStrips * K::V] = {};
      summer.add(share, next, b, reread(launch).view.cols, sums);
      finish_unit<K>(launch, view.walk, item, panel, unit, share, columns, sums, !kept);
    };
    if (!for_each_unit<K>(launch, view, [&](const Share& share) { summer.begin(share); }, add_unit))
      fill_nan(reread(launch).args.out, item);
  });
}

// For large batches of tiny matrices, where a workgroup for each would be mostly overhead. Groups
// take the rows of the whole batch in order, and grid y covers the panels.
template <class K>
JSR_KERNEL(kMaxThreads, K::kBlocks)
void tiny_spmm_kernel(JSR_ARGS(SpmmLaunch) launch) {
  using T = typename K::T;
  const SpmmArgs& a = reread(launch).args;
  const int log_lanes = launch.split.lanes;
  const uint32_t group = (block_id().x << launch.split.groups) + (thread_id() >> log_lanes);
  const uint32_t item = min(group / a.walk.rows, a.batch.count - 1);
  const auto columns = columns_of<K>(block_id().y, log_lanes, a.n);
  const ReaderOf<K> b(a.batch.item<T>(a.b, item), a.b.row_stride, a.b.col_stride, columns);
  Share share{group - item * a.walk.rows};
  if (share.row >= a.walk.rows || !columns.has(0)) return;

  const WalkItem walk(a.walk, a.batch, item);
  const T* values = a.batch.item<T>(a.values, item);
  // Between them an item's groups will want all of these, so the three waits can overlap.
  // What the batch shares is in cache, where the requests would only queue.
  const uint32_t guess = min(share.row * launch.mean_row, walk.nse - 1);
  if (a.walk.indices.batch_axes) prefetch(walk.indices + guess);
  if (a.values.batch_axes) prefetch(values + guess);
  if (a.b.batch_axes) prefetch(b.address(b.key(min(share.row, a.walk.cols - 1))));
  const uint32_t status = a.status.load(a.batch, item);
  share.entries = walk.entries(share.row), share.longest = walk.nse;
  typename K::A sums[K::V] = {};
  RowSummer<K, WalkEntries<T>>({walk, values}, log_lanes).add(share, share, b, a.walk.cols, sums);
  const SpmmArgs& now = reread(launch).args;
  if (status == now.status.expected) return store_sums<K>(launch, item, share.row, columns, sums);
  if (columns.first == 0) fill_nan(now.out, item, share.row, now.walk.rows);
}

}  // namespace jsr::gpu
