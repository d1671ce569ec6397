// Finishes the tiles whose sums were cut into parts.
#include "gpu/tile_launch.h"

namespace jsr::gpu {
namespace {

// Small workgroups spread a small result over the device.
constexpr uint32_t kThreads = 64;

// Adds the parts in order. A thread takes a strip, and grid z strides over the batch.
template <class A>
JSR_KERNEL(kThreads, 4)
void join_parts_kernel(JSR_ARGS(JoinLaunch) all) {
  const uint32_t strip = block_id().x * kThreads + thread_id();
  const uint32_t row = strip / (all.result.cols / 8), col = strip % (all.result.cols / 8) * 8;
  if (row >= all.result.rows) return;
  for (uint32_t item = block_id().z; item < reread(all).batch.count; item += grid_size().z) {
    const JoinLaunch& a = reread(all);
    const A* first = FlatBatch{}.item<A>(a.partials, item);
    const auto* from = reinterpret_cast<const Pack<A, 8>*>(first) + strip;
    const uint32_t status = a.result.status.load(a.batch, item);
    Pack<A, 8> y = {};
    constexpr uint32_t kInFlight = 8;
    for (uint32_t part = 0; part < a.parts; part += kInFlight) {
      Pack<A, 8> own[kInFlight] = {};
      JSR_UNROLL
      for (uint32_t u = 0; u < kInFlight; ++u) {
        if (part + u < a.parts) own[u] = from[(part + u) * (a.result.rows * a.result.cols / 8)];
      }
      JSR_UNROLL
      for (const Pack<A, 8>& each : own)
        update(y.at, [&](A sum, int i) { return sum + each.at[i]; });
    }
    const Result& r = reread(all).result;
    if (status == r.status.expected) {
      finish_strips(r, StripsIo<1>{{}, item, 0, {row, col}, {}, {true}}, y.at);
    } else {
      fill_nan(r.out, item, strip, r.rows * r.cols / 8);
    }
  }
}

}  // namespace

void join_parts(Stream stream, const JoinLaunch& a) {
  const uint64_t strips = uint64_t{a.result.rows} * a.result.cols / 8;
  const auto kernel =
      a.result.sums == Dtype::kF32 ? join_parts_kernel<float> : join_parts_kernel<int32_t>;
  launch_kernel(kernel, {fit_grid(ceil_div(strips, kThreads), 1, a.batch.count), kThreads, 0},
                stream, a);
}

}  // namespace jsr::gpu
