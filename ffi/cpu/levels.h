// The choice among SIMD levels.
#pragma once

#include <string>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/spgemm_kernels.h"

namespace jsr::cpu {

// The levels that this processor runs, best first.
std::vector<std::string> levels();

// The best level is in use until this is called. Throws for one that levels() does not list.
void use_level(const std::string& name);

const Kernels& kernels();
SpgemmKernel* spgemm_kernel();

}  // namespace jsr::cpu
