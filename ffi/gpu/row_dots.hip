// Chooses and launches the kernels that sample by rows. The thresholds come from sweeps on an H100.
#include "gpu/row_dots_kernel.h"
#include "gpu/row_launch.h"

namespace jsr::gpu {
namespace {

// False if the variant's panels would need scratch that the call lacks.
template <class K, bool kSums>
bool run(Stream stream, const PairArgs& a) {
  const Rows rows{a, current_device()};
  constexpr uint32_t kPanel = K::kStrips * K::V << K::kLogLanes;
  const uint32_t panels = ceil_div(a.n, kPanel),
                 each = ceil_div(panels, std::max(a.dots.spans, 1u));
  const uint32_t spans = ceil_div(panels, each);
  float* floats = spans == 1 ? direct_floats(a.dots, a.walk.positions) : nullptr;
  const bool in_scratch = !floats && panels > 1;
  if (in_scratch && a.dots.spans == 0) return false;

  // The pieces of a row need no joining unless they have sums.
  const Split s = rows.split<K>(K::kLogLanes, spans, kSums ? pieces_in(a.pieces) : UINT32_MAX);
  LaunchLog::record(kSums ? "fused CSR gradients" : "CSR SDDMM by rows");
  launch_kernel(row_dots_kernel<K, kSums>,
                rows.shape(s, spans, kRowDotsBlocks<K, kSums>, kSums * kPanel * sizeof(float)),
                stream,
                RowDotsLaunch{view_of(a), a.x.data, in_scratch ? a.dots.partials : floats, each, s,
                              counter_tag(), a});
  if (in_scratch) join_spans(stream, a.dots, a.walk.positions, a.walk.nse, spans);
  return true;
}

template <class T, int kLanes, int kStrips, int kLoads>
using Shape =
    Variant<T, float, kPackWidth<T>, kLoads, kPacks | kPassesEntries | kUnbatched, kLanes, kStrips>;

// The widest panel that the rows fill, since an entry's fixed cost is paid for each.
template <class T, bool kSums>
bool choose(Stream stream, const PairArgs& a) {
  constexpr uint32_t V = kPackWidth<T>;
  if (!all_pack(a, V) || !packs(a.x, a.n, V) || !has_keys(a.x, a.m, V) || a.batch.count != 1)
    return false;
  const uint32_t strips = a.n / V;
  // Sums and 16-bit rows of x take registers, which leaves fewer for strips.
  if constexpr (kSums && V > 4) {
    if (strips > 16) return run<Shape<T, 32, 1, 4>, true>(stream, a);
  } else if (strips > 16) {
    return run<std::conditional_t<kSums || (V > 4), Shape<T, 16, 2, 4>, Shape<T, 8, 4, 2>>, kSums>(
        stream, a);
  }
  if (strips > 8)
    return run<std::conditional_t<kSums && (V > 4), Shape<T, 16, 1, 4>, Shape<T, 8, 2, 4>>, kSums>(
        stream, a);
  return run<Shape<T, 8, 1, 8>, kSums>(stream, a);
}

template <bool kSums>
bool try_launch(Stream stream, const PairArgs& a) {
  if (a.sums != Dtype::kF32) return false;
  if (a.b.dtype == Dtype::kF32) return choose<float, kSums>(stream, a);
  if (a.b.dtype == Dtype::kF16) return choose<Half, kSums>(stream, a);
  return a.b.dtype == Dtype::kBF16 && choose<BFloat16, kSums>(stream, a);
}

}  // namespace

bool sample_by_rows(Stream stream, const SddmmArgs& a) {
  PairArgs pair{};
  const Sample& s = a.sample;
  pair.batch = a.batch, pair.sums = a.sums, pair.status = a.status;
  pair.m = a.m, pair.n = a.n, pair.k = a.k;
  pair.walk = {a.indptr, s.col, a.schedule, s.positions, s.rows, s.cols, s.nse};
  pair.b = a.y, pair.x = a.x, pair.dots = a;
  return a.indptr.data && try_launch<false>(stream, pair);
}

void launch(Stream stream, const PairArgs& a) {
  require_algorithm(a.precision);
  if (!try_launch<true>(stream, a)) {
    throw std::invalid_argument(
        "a pair of products needs one matrix, aligned rows of floats and scratch");
  }
}

}  // namespace jsr::gpu
