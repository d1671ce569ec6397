// Chooses and launches the SpMM kernels. The thresholds come from sweeps on an H100.
#include "gpu/row_launch.h"
#include "gpu/spmm_kernel.h"

namespace jsr::gpu {
namespace {

struct Problem : Rows {
  Stream stream;

  template <class K>
  void run(const Split& s) const {
    const uint32_t panel = K::kStrips * K::V << s.lanes, panels = ceil_div(a.n, panel);
    LaunchLog::record(K::kRepairs ? "CSR repair" : "CSR SpMM");
    // The device works on one panel of b at a time, which then stays in cache.
    for (uint32_t first = 0; first < panels; first += kMaxGridYZ) {
      launch_kernel(spmm_kernel<K>,
                    shape(s, panels - first, K::kBlocks, panel * sizeof(typename K::A)), stream,
                    SpmmLaunch{view_of(a, first), s, counter_tag(), a});
    }
  }

  template <class K>
  void run(int log_lanes) const {
    const uint64_t panels = ceil_div(a.n, K::kStrips * K::V << log_lanes);
    run<K>(split<K>(log_lanes, panels, pieces_in(a.pieces)));
  }

  // Mostly there is nothing to do, so as few groups as can be look at each row.
  template <class K>
  void repair() const {
    Split s = split<K>(std::clamp(ceil_log2(a.n / K::V), 2, 5), 1, 0);
    s.wave = s.workgroup = s.regular = std::min(std::max(ceil_log2(mean_row()) + 3, 4), 31);
    s.regular_parts = 0;
    run<K>(s);
  }

  // A variant for one matrix, with groups of a fixed size.
  template <class T, class A, int V, int kLanes, int kStrips, int kLoads>
  void run_fixed() const {
    using K = Variant<T, A, V, kLoads, (V > 2 ? kPacks : 0) | kPassesEntries | kUnbatched, kLanes,
                      kStrips>;
    run<K>(K::kLogLanes);
  }

  // A narrow panel stays in cache and fills the device. A wide one reads the entries less often,
  // which matters most for short rows.
  template <class T, class A = float, int V = kPackWidth<T>>
  void choose_wide() const {
    const uint64_t row = a.n * sizeof(T), rows = a.walk.rows, cols = a.walk.cols,
                   threads = resident_threads(device);
    if (row <= 64) return run_fixed<T, A, V, 4, 1, 4>();
    if (row <= 128 || entries * row < 60 * threads) return run_fixed<T, A, V, 8, 1, 8>();
    if (mean_row() < 48 && rows * row > 30 * threads) {
      if (row > 256 && cols < 1 << 18) return run_fixed<T, A, V, 16, 2, 4>();
      return run_fixed<T, A, V, 8, 2, 4>();
    }
    if (row > 256 && cols <= 6000 && 4 * rows >= cols) return run_fixed<T, A, V, 32, 1, 8>();
    run_fixed<T, A, V, 16, 1, 8>();
  }

  // Whether the batch alone fills the device, and no row can keep its one group for long.
  bool is_tiny() const {
    const uint64_t rows = uint64_t{a.batch.count} * a.walk.rows;
    return a.walk.nse <= 1024 && mean_row() <= 16 && a.n <= 1024 && a.batch.count > 1 &&
           rows >= resident_threads(device) / 4 && rows < kMaxGridX * (kMaxThreads / 32);
  }

  template <class K>
  void run_tiny() const {
    Split s{};
    s.lanes = std::min(ceil_log2(ceil_div(a.n, K::V)), 5);
    s.groups = ceil_log2(kMaxThreads) - s.lanes;
    const uint32_t panel = K::V << s.lanes;
    const Dims grid = fit_grid(ceil_div(uint64_t{a.batch.count} * a.walk.rows, 1u << s.groups),
                               ceil_div(a.n, panel), 1);
    LaunchLog::record("tiny CSR SpMM");
    launch_kernel(tiny_spmm_kernel<K>, {grid, kMaxThreads, 0}, stream,
                  SpmmLaunch{view_of(a), s, 0, a, uint32_t(mean_row())});
  }

  bool packed(uint32_t count) const { return all_pack(a, count); }

  bool has_runs() const {
    const Operand& words = a.walk.positions.data ? a.walk.positions : a.values;
    return (uintptr_t(a.walk.indices.data) | uintptr_t(words.data)) % 16 == 0;
  }

  template <class T, class A>
  void choose() const {
    constexpr int V = kPackWidth<T>;
    constexpr uint32_t kWide = kPacks | kPassesEntries;
    const bool single = a.batch.count == 1;
    // A panel of 256 bytes balances cache reuse against reading the entries once per panel.
    const auto lanes_for = [&](int width) { return std::min(ceil_log2(ceil_div(a.n, width)), 4); };

    if constexpr (kTuned<T>) {
      if (a.draft.data) {
        if (a.pieces || !packed(V) || !packs(a.draft, a.n, V) || a.out.dtype != kDtype<T>)
          throw std::invalid_argument(
              "a draft must be row-major and aligned, in the operands' type");
        return repair<Variant<T, A, V, 4, kWide | kFromDraft>>();
      }
      if (is_tiny() && packed(8)) return run_tiny<Variant<T, A, 8, 2, kPacks>>();
      if (is_tiny()) return run_tiny<Variant<T, A, 2, 4, 0>>();
    }
    if (a.n == 1) {
      if constexpr (kSame<T, float>) {
        constexpr uint32_t kOne = kVector | kUnbatched;
        if (single && mean_row() >= 8 && has_runs())
          return run<Variant<T, A, 1, 8, kOne | kRunsOfFour>>(0);
        if (single) return run<Variant<T, A, 1, 4, kOne>>(0);
      }
      return run<Variant<T, A, 1, sizeof(A) < 16 ? 8 : 4, kVector>>(0);
    }
    if constexpr (kTuned<T>) {
      if (single && a.n <= 4) return run_fixed<T, A, 1, 4, 1, 4>();
      if (single && a.n < 8) return run_fixed<T, A, 2, 4, 1, 4>();
      if (packed(V) && a.n <= 2 * V) return run<Variant<T, A, V, 4, kPacks>>(lanes_for(V));
      if (packed(V) && single) return choose_wide<T>();
    } else if constexpr (kSame<T, int8_t> && kSame<A, int32_t>) {
      if (packed(V) && single && a.n > 8 * V) return run_fixed<T, A, V, 16, 1, 8>();
    }
    if (packed(V) && a.n > 2 * V) return run<Variant<T, A, V, 4, kWide>>(lanes_for(V));
    if constexpr (sizeof(T) <= 2) {
      if (packed(4) && a.n > 8) return run<Variant<T, A, 4, 4, kWide>>(lanes_for(4));
    }
    // Element by element. Wider strips than these would spill registers.
    constexpr int kNarrow = sizeof(A) == 4 ? 2 : 1, kLoose = kSame<A, float>  ? 4
                                                             : sizeof(A) < 16 ? 2
                                                                              : 1;
    if (a.n <= 8) return run<Variant<T, A, kNarrow, 4, 0>>(lanes_for(kNarrow));
    run<Variant<T, A, kLoose, 4, kPassesEntries>>(lanes_for(kLoose));
  }
};

}  // namespace

void launch(Stream stream, const SpmmArgs& a) {
  require_algorithm(a.precision);
  const Problem problem{{a, current_device()}, stream};
  visit_product(a.b.dtype, a.sums, [&](auto t, auto sum) {
    problem.choose<typename decltype(t)::type, typename decltype(sum)::type>();
  });
}

}  // namespace jsr::gpu
