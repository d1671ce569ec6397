// The CPU's sparse-sparse kernel as its handler sees it: one function for each SIMD level.
#pragma once

#include "common/spgemm.h"
#include "cpu/chunks.h"

namespace jsr::cpu {

// Computes one chunk of the rows of one batch item. `sums` is the worker's dense row, with a spare
// slot at its end. In a pull, each of its columns is absent before and after.
using SpgemmKernel = void(const SpgemmArgs&, uint32_t item, Chunking, uint32_t chunk, void* sums);

namespace baseline {
SpgemmKernel spgemm;
}
namespace avx2 {
SpgemmKernel spgemm;
}
namespace avx512 {
SpgemmKernel spgemm;
}

}  // namespace jsr::cpu
