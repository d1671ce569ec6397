// Chooses and launches the SDDMM kernels. The thresholds come from sweeps on an H100.
#include "gpu/sddmm_kernel.h"
#include "gpu/shape.h"

namespace jsr::gpu {
namespace {

struct Problem {
  Stream stream;
  const SddmmArgs& a;
  Device device;

  // How many times over a group for each entry would fill the device.
  uint64_t rounds(int log_lanes) const {
    return (uint64_t{a.sample.nse} * a.batch.count << log_lanes) / resident_threads(device);
  }

  template <class K>
  void run(int log_lanes) const {
    const uint64_t groups = ceil_div(a.sample.nse, K::U);
    const int log_threads =
        fit_workgroup(device, K::kLogLanes > 0 ? kMaxThreads : groups << log_lanes);
    const uint64_t step = K::U << (log_threads - log_lanes);
    const uint32_t panels = ceil_div(a.n, K::kStrips * K::V << log_lanes);
    // A few steps each let a workgroup load entries ahead. With wide rows that no longer matters.
    const uint64_t most = std::max<uint64_t>(8 / panels, 1);
    const uint64_t steps = std::max(std::min(rounds(log_lanes) / K::U + 1, most),
                                    ceil_div(a.sample.nse, step * kMaxGridX));
    const Dims grid = fit_grid(ceil_div(a.sample.nse, step * steps), 1, a.batch.count);
    LaunchLog::record("CSR SDDMM");
    launch_kernel(
        sddmm_kernel<K>, {grid, 1u << log_threads, 0, 1024u >> log_threads}, stream,
        SddmmLaunch{SampleItem(a.sample, NoBatch(), 0), a.x.data, a.y.data,
                    direct_floats(a, a.sample.positions), a.sample.rows, a.sample.cols, a.n,
                    uint32_t(steps), log_lanes, log_threads,
                    static_cast<const uint32_t*>(a.status.words.data), a.status.expected, a});
  }

  // Few lanes make the sum across them cheap. More shorten the loop over a wide row.
  int lanes_for(int width) const {
    const int strips = ceil_log2(ceil_div(a.n, width));
    int lanes = std::clamp(strips - 2, strips > 3 ? 3 : 2, 4);
    while (lanes < std::min(strips, 5) && rounds(lanes) < 2) ++lanes;
    return lanes;
  }

  template <class T, class A>
  void choose() const {
    constexpr int V = kPackWidth<T>;
    if (a.n % V == 0 && packs(a.x, a.n, V) && packs(a.y, a.n, V) && has_keys(a.x, a.m, V) &&
        has_keys(a.y, a.k, V)) {
      const int lanes = lanes_for(V);
      if constexpr (kTuned<T>) {
        if (a.n <= 2 * V) return run<Variant<T, A, V, 1, kPacks>>(0);
        // A few entries with very wide rows need more than eight lanes each.
        if (a.batch.count == 1 && a.n > 4 * V && (rounds(5) >= 2 || a.n <= 128 * V)) {
          // Rows repay finding them if there is enough to do, and they are not short.
          const bool is_short = a.sample.nse < 12 * uint64_t{a.sample.rows};
          if (!is_short && rounds(3) >= 32 && sample_by_rows(stream, a)) return;
          if (a.n >= 16 * V && rounds(3) < 2)
            return run<Variant<T, A, V, 2, kPacks | kUnbatched, 8, 2>>(3);
          return run<Variant<T, A, V, 4, kPacks | kUnbatched, 8>>(3);
        }
      }
      if (a.n > 2 * V) return run<Variant<T, A, V, sizeof(A) < 16 ? 4 : 2, kPacks>>(lanes);
    }
    if (a.n <= 2) return run<Variant<T, A, 1, 1, 0>>(0);
    run<Variant<T, A, 1, sizeof(A) < 16 ? 4 : 2, 0>>(lanes_for(1));
  }
};

}  // namespace

void launch(Stream stream, const SddmmArgs& a) {
  require_algorithm(a.precision);
  const Problem problem{stream, a, current_device()};
  visit_product(a.x.dtype, a.sums, [&](auto t, auto sum) {
    problem.choose<typename decltype(t)::type, typename decltype(sum)::type>();
  });
}

}  // namespace jsr::gpu
