// The GPU kernels' handlers on XLA's CPU back end. They poison every result before the launch.
#include <cstring>

#include "gpu/pieces.h"
// The arch layer comes first.
#include "common/handlers.h"

namespace jsr {
namespace {

void poison(const Batch& batch, const Operand& result, int byte = 0xff) {
  if (result.data)
    std::memset(result.data, byte, batch.count * result.item_size * byte_size(result.dtype));
}

void poison_spans(const Dots& dots, size_t nse) {
  if (dots.partials) std::memset(dots.partials, 0xff, dots.spans * nse * sizeof(float));
}

// A later launch would take a counter that is left in memory for its own.
void expect_no_counters(const SpmmArgs& a) {
  const auto* words = static_cast<const uint64_t*>(a.partials.data);
  const size_t bytes = words ? a.batch.count * a.partials.item_size * byte_size(a.sums) : 0;
  for (size_t i = 0; i < bytes / 8; ++i) {
    if (words[i] - gpu::counter_tag() <= gpu::kMaxPieces)
      throw std::logic_error("a counter is left in the scratch");
  }
}

struct Emulator {
  using Context = ffi::ThreadPool;
  using ContextValue = ffi::ThreadPool;
  static constexpr std::initializer_list<ffi::Traits> kTraits = {};

  template <class Args>
  static void run(ffi::ThreadPool, const Args& args) {
    poison(args.batch, args.out);
    if constexpr (std::is_base_of_v<ProductArgs, Args>) poison(args.batch, args.partials);
    if constexpr (kSame<Args, SddmmArgs>) poison_spans(args, args.sample.nse);
    if constexpr (kSame<Args, PairArgs>) {
      poison(args.batch, args.dots.out);
      poison_spans(args.dots, args.walk.nse);
    }
    if constexpr (kSame<Args, SpgemmArgs>) {
      // Not all ones, which is an empty key.
      for (const Operand& scratch : {args.keys, args.sums}) poison(args.batch, scratch, 0x7f);
    }
    gpu::launch(nullptr, args);
    if constexpr (std::is_base_of_v<SpmmArgs, Args>) expect_no_counters(args);
  }
};

const Offer kOffer(gpu_targets<Emulator>());

}  // namespace
}  // namespace jsr
