// The FFI handlers of the products, for any back end.
//
// A Backend names the context that XLA hands it (Context, decoded as ContextValue) and its handler
// traits, and has a static run(context, args) for each kind of arguments.
#pragma once

#include "common/blocks.h"
#include "common/buffers.h"
#include "common/pruned.h"
#include "common/spgemm.h"
#include "common/targets.h"

namespace jsr {

// What XLA passes. _kernels/ffi.py is the other side.
struct Request {
  ffi::RemainingArgs operands;
  ffi::RemainingRets results;
  ffi::Dictionary attributes;
};

// Each checks every shape and dtype that its kernels rely on.
void view(const Request& request, SpmmArgs& args);
void view(const Request& request, EntryTilesArgs& args);
void view(const Request& request, SddmmArgs& args);
void view(const Request& request, PairArgs& args);
void view(const Request& request, BlockSpmmArgs& args);
void view(const Request& request, BlockSddmmArgs& args);
void view(const Request& request, PrunedSpmmArgs& args);
void view(const Request& request, SpgemmArgs& args);
void view(const Request& request, DensifyArgs& args);

template <class Backend, class Args>
ffi::Error handle(typename Backend::ContextValue context, ffi::RemainingArgs operands,
                  ffi::RemainingRets results, ffi::Dictionary attributes) {
  return guarded([&] {
    Args args{};
    view({operands, results, attributes}, args);
    Backend::run(context, args);
  });
}

template <class Backend, class Args>
Target target(const char* name) {
  constexpr auto kHandle = handle<Backend, Args>;
  XLA_FFI_DEFINE_HANDLER(
      kHandler, kHandle,
      ffi::Ffi::Bind().Ctx<typename Backend::Context>().RemainingArgs().RemainingRets().Attrs(),
      Backend::kTraits);
  return {name, kHandler};
}

template <class Backend>
std::vector<Target> product_targets() {
  return {target<Backend, SpmmArgs>("entries_spmm_v3"),
          target<Backend, SddmmArgs>("entries_sddmm_v3"),
          target<Backend, BlockSpmmArgs>("blocks_spmm_v3"),
          target<Backend, BlockSddmmArgs>("blocks_sddmm_v3"),
          target<Backend, PrunedSpmmArgs>("pruned_spmm_v3"),
          target<Backend, SpgemmArgs>("entries_spgemm_v3")};
}

template <class Backend>
std::vector<Target> gpu_targets() {
  std::vector<Target> all = product_targets<Backend>();
  all.push_back(target<Backend, DensifyArgs>("entries_densify_v3"));
  all.push_back(target<Backend, PairArgs>("entries_pair_v3"));
  all.push_back(target<Backend, EntryTilesArgs>("entry_tiles_spmm_v3"));
  return all;
}

}  // namespace jsr
