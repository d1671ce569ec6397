// The pipeline of a vendor that has no copy engine and no warpgroups.
#pragma once

#include "gpu/arch/register_pipeline.h"

namespace jsr::gpu {

constexpr bool kMayHaveCopyEngine = false, kHasWarpgroups = false;

constexpr uint32_t kMaxLaneSums = 64;

template <class E, class K, class... Operands>
void multiply_in_warpgroups(Operands&&...) = delete;

struct Source {
  Matrices matrices;
};

template <class Tile>
Source describe(const Matrices& matrices, uint32_t) {
  return {matrices};
}

template <class K, class Body>
JSR_FN void run_pipeline(uint32_t, const Source*, Body body) {
  // RDNA's fragments and sums are large. Beside them, more of the next step would spill.
  body(RegisterPipeline<K, 24>{});
}

}  // namespace jsr::gpu
