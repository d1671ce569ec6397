// Host-side arithmetic on launch shapes.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "gpu/strip.h"
#include "gpu/variant.h"
// The arch layer comes first.
#include "common/blocks.h"

namespace jsr::gpu {

inline int floor_log2(uint64_t x) { return 63 - __builtin_clzll(x | 1); }
inline int ceil_log2(uint64_t x) { return x <= 1 ? 0 : floor_log2(x - 1) + 1; }
inline uint64_t ceil_div(uint64_t x, uint64_t y) { return (x + y - 1) / y; }

// Threads that the device runs at once, given the registers that the entry kernels take.
inline uint64_t resident_threads(const Device& device) {
  return 1024 * uint64_t{device.compute_units};
}

// Kernels stride over whatever their grid does not cover, so these limits cost nothing in reach.
constexpr uint32_t kMaxGridX = UINT32_MAX / 1024, kMaxGridYZ = 65535;

inline Dims fit_grid(uint64_t x, uint64_t y, uint64_t z) {
  const auto fit = [](uint64_t size, uint32_t limit) {
    return uint32_t(std::min<uint64_t>(size, limit));
  };
  return {fit(x, kMaxGridX), fit(y, kMaxGridYZ), fit(z, kMaxGridYZ)};
}

// The smallest workgroup, as a logarithm, that has `threads` threads, or else the largest.
inline int fit_workgroup(const Device& device, uint64_t threads, uint32_t most = kMaxThreads) {
  return ceil_log2(std::clamp<uint64_t>(threads, device.wave_size, most));
}

// Whether every dense matrix of a product consists of packs of `count` elements.
inline bool all_pack(const SpmmArgs& a, uint32_t count) {
  const Epilogue& e = a.epilogue;
  const std::initializer_list<Dense> all = {a.b,    a.out, a.partials, e.alpha,
                                            e.beta, e.c,   e.bias,     e.gate};
  return a.n % count == 0 && has_keys(a.b, a.k, count) &&
         std::all_of(all.begin(), all.end(), [&](const Dense& m) { return packs(m, a.n, count); });
}

// A program may have been exported on another machine, where Python allowed its algorithm.
inline void require_algorithm(Precision precision) {
  if (precision.named && is_multipass(precision.algorithm) && !(compiled_features() & kMultipass)) {
    throw std::invalid_argument(
        "the program names a BF16 multi-pass algorithm, which this GPU does not have; export it "
        "with precision=lax.Precision.HIGH, which computes in float32 here");
  }
}

// The elements in a lane's pack: 16 bytes, but no more sums than registers hold with ease.
template <class T>
constexpr int kPackWidth = sizeof(T) == 1 ? 8 : 16 / sizeof(T);

// The types that get extra kernels.
template <class T>
constexpr bool kTuned = kSame<T, float> || sizeof(T) == 2;

}  // namespace jsr::gpu
