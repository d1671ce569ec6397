// SDDMM over entries sorted by row. A group of lanes spans a panel of columns and takes U
// neighbouring entries at a time. Grid x covers the entries, and z strides over the batch.
#pragma once

#include "gpu/dots.h"
#include "gpu/fill_nan.h"

namespace jsr::gpu {

// An unbatched variant reads little but what precedes `args`; see row_view.h.
struct SddmmLaunch {
  SampleItem entries;
  const void *x, *y;
  float* floats;
  uint32_t rows, cols, n;
  uint32_t steps;  // of U entries, for each group
  int log_lanes, log_threads;
  const uint32_t* status;  // may be null
  uint32_t expected_status;
  SddmmArgs args;
};

// A group has at least U lanes, and lane u of it loads and stores the u-th entry.
template <class K>
JSR_KERNEL(kMaxThreads, 4)
void sddmm_kernel(JSR_ARGS(SddmmLaunch) launch) {
  using T = typename K::T;
  using A = typename K::A;
  using Loaded = typename ReaderOf<K>::Loaded;
  const int log_lanes = K::kLogLanes < 0 ? launch.log_lanes : K::kLogLanes;
  const uint32_t lanes = 1u << log_lanes, own = lane_id() & (lanes - 1);
  const uint32_t panel = lanes * K::kStrips * K::V;
  const uint32_t each =
      K::U << ((K::kLogLanes > 0 ? kLogMaxThreads : launch.log_threads) - log_lanes);

  for_each_item<typename K::B>(launch, [&](const SddmmLaunch& launch, uint32_t item) {
    const SddmmArgs& a = launch.args;
    const SampleItem entries = K::kBatched ? SampleItem(a.sample, a.batch, item) : launch.entries;
    uint32_t e =
        block_id().x * launch.steps * each + (thread_id() >> log_lanes) * K::U + own % K::U;
    Coordinates next = entries.at(min(e, entries.nse - 1));
    const uint32_t* status =
        K::kBatched ? a.batch.item<uint32_t>(a.status.words, item) : launch.status;
    const bool is_valid = !status || *status == launch.expected_status;
    const auto columns = columns_of<K>(0, log_lanes, launch.n);
    const auto reader = [&](const void* data, const Dense& m) {
      return ReaderOf<K>(K::kBatched ? a.batch.item<T>(m, item) : static_cast<const T*>(data),
                         K::kPacked ? launch.n : m.row_stride, m.col_stride, columns);
    };
    const ReaderOf<K> x = reader(launch.x, a.x), y = reader(launch.y, a.y);
    JSR_NO_UNROLL
    for (uint32_t step = 1; step <= launch.steps; ++step, e += each) {
      const bool stored = next.row < launch.rows && next.col < launch.cols;
      uint32_t rows[K::U] = {x.key(stored ? next.row : 0)},
               cols[K::U] = {y.key(stored ? next.col : 0)};
      if (step < launch.steps) next = entries.at(min(e + each, entries.nse - 1));
      if constexpr (K::U > 1) {
        update(rows, [&, key = rows[0]](uint32_t, int u) { return shuffle(key, u, lanes); });
        update(cols, [&, key = cols[0]](uint32_t, int u) { return shuffle(key, u, lanes); });
      }
      // A row of x is loaded once for the entries that share it.
      const auto is_new = [&](int u) { return u == 0 || rows[u] != rows[u - 1]; };
      A dots[K::U] = {};
      JSR_NO_UNROLL
      for (uint32_t done = 0; x.moved(done).room() > 0; done += panel) {
        Loaded left[K::U][K::kStrips], right[K::U][K::kStrips];
        JSR_UNROLL
        for (int u = 0; u < K::U; ++u) {
          y.moved(done).read_if(true, cols[u], right[u]);
          x.moved(done).read_if(is_new(u), rows[u], left[u]);
        }
        JSR_UNROLL
        for (int u = 0; u < K::U; ++u) {
          if (u > 0 && is_new(u)) update(left[0], [&](const Loaded&, int s) { return left[u][s]; });
          dots[u] = add_dot<K>(dots[u], left[0], right[u]);
        }
      }
      const A total = transposed_sum(dots, lanes), dot = stored ? total : A{};
      if (own >= K::U || e >= entries.nse || !is_valid) continue;
      if constexpr (K::kBatched) {
        store_dot(a.out, a.batch, item, entries.position(e), dot);
      } else {
        store_span(launch.floats, a, entries, e, dot);
      }
    }
    if (!is_valid) fill_nan(a.out, item);
  });
}

}  // namespace jsr::gpu
