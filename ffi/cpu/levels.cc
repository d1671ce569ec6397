// Compiled with no SIMD flags, so that it runs on any processor.
#include "cpu/levels.h"

#include <atomic>
#include <stdexcept>

namespace jsr::cpu {
namespace {

struct Level {
  const char* name;
  const Kernels* kernels;
  SpgemmKernel* spgemm;
};

std::vector<Level> detect() {
  std::vector<Level> found;
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every processor with AVX2 and FMA has F16C as well.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      found.push_back({"avx512", &avx512::kKernels, avx512::spgemm});
    }
    found.push_back({"avx2", &avx2::kKernels, avx2::spgemm});
  }
#endif
  found.push_back({"baseline", &baseline::kKernels, baseline::spgemm});
  return found;
}

const std::vector<Level> kLevels = detect();
std::atomic<const Level*> current{&kLevels.front()};

}  // namespace

std::vector<std::string> levels() {
  std::vector<std::string> names;
  for (const Level& level : kLevels) names.push_back(level.name);
  return names;
}

void use_level(const std::string& name) {
  for (const Level& level : kLevels) {
    if (name == level.name) return current.store(&level);
  }
  throw std::invalid_argument("this processor has no SIMD level named " + name);
}

const Kernels& kernels() { return *current.load()->kernels; }
SpgemmKernel* spgemm_kernel() { return current.load()->spgemm; }

}  // namespace jsr::cpu
