// Adds the spans of an SDDMM in order.
#include "gpu/dots.h"
#include "gpu/shape.h"

namespace jsr::gpu {
namespace {

struct JoinLaunch {
  Dots dots;
  Positions entries;
};

JSR_KERNEL(kMaxThreads, 4)
void join_spans_kernel(JSR_ARGS(JoinLaunch) launch) {
  const uint32_t nse = launch.entries.nse, threads = grid_size().x * kMaxThreads;
  for (uint32_t e = block_id().x * kMaxThreads + thread_id(); e < nse; e += threads) {
    const uint32_t position = launch.entries.position(e);
    const float* partials = launch.dots.partials + e;
    float sum = 0;
    for (uint64_t span = 0; span < launch.dots.spans; ++span)
      sum += load_readonly(partials + span * nse);
    store_dot(launch.dots.out, NoBatch(), 0, position, sum);
  }
}

}  // namespace

void join_spans(Stream stream, const Dots& dots, const Operand& positions, uint32_t nse,
                uint32_t spans) {
  launch_kernel(join_spans_kernel, {fit_grid(ceil_div(nse, kMaxThreads), 1, 1), kMaxThreads, 0},
                stream,
                JoinLaunch{{dots.out, dots.partials, spans},
                           {static_cast<const uint32_t*>(positions.data), nse}});
}

}  // namespace jsr::gpu
