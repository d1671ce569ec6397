// A handler that only fails, with its attribute `message`. It touches no buffer and no device, so
// it is registered for the GPU platforms too, whether or not their modules exist.
#include "common/buffers.h"
#include "common/targets.h"

namespace jsr::cpu {
namespace {

ffi::Error raise_error(std::string_view message, ffi::RemainingArgs, ffi::RemainingRets) {
  return ffi::Error::InvalidArgument("jax_sparse_rocm: " + std::string(message));
}

XLA_FFI_DEFINE_HANDLER(
    kRaise, raise_error,
    ffi::Ffi::Bind().Attr<std::string_view>("message").RemainingArgs().RemainingRets());

const Offer kOffer({{"raise_v1", kRaise}});

}  // namespace
}  // namespace jsr::cpu
