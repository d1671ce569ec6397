// Exposes the arch layer's device query to code that the GPU compiler does not build.
#include "gpu/arch/arch.h"

namespace jsr::gpu {

Device get_device(int ordinal) { return query_device(ordinal); }

}  // namespace jsr::gpu
