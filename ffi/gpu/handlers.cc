// The FFI handlers of the GPU kernels.
#include "common/handlers.h"

#include "gpu/launch.h"

namespace jsr {
namespace {

struct Gpu {
  using Context = ffi::PlatformStream<gpu::Stream>;
  using ContextValue = gpu::Stream;
  // The handlers only launch kernels, so XLA may record them in a graph.
  static constexpr std::initializer_list<ffi::Traits> kTraits = {ffi::Traits::kCmdBufferCompatible};

  template <class Args>
  static void run(gpu::Stream stream, const Args& args) {
    gpu::launch(stream, args);
  }
};

const Offer kOffer(gpu_targets<Gpu>());

}  // namespace
}  // namespace jsr
