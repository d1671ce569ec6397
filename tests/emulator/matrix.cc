// MFMA, SMFMAC and WMMA in software, from AMD's lane layouts.
#include <cstring>
#include <numeric>

#include "gpu/arch/arch.h"

namespace jsr::gpu {
namespace {

double element(Dtype dtype, const void* fragment, int e) {
  if (dtype == Dtype::kI8) return static_cast<const int8_t*>(fragment)[e];
  if (dtype == Dtype::kF32) return static_cast<const float*>(fragment)[e];
  const uint16_t bits = static_cast<const uint16_t*>(fragment)[e];
  const bool is_half = dtype == Dtype::kF16;
  // MI200 flushes 16-bit subnormals.
  if (!has(Unit::kHalfSubnormals) && (bits & (is_half ? 0x7c00 : 0x7f80)) == 0) return 0;
  return is_half ? half_to_float(bits) : bit_cast<float>(uint32_t{bits} << 16);
}

void accumulate(Unit unit, Dtype dtype, Operands& own, void* sums) {
  if (!has(unit)) report("this architecture lacks a matrix instruction that the kernel ran");
  matrix_instruction(own);
  for (uint32_t e = 0; e < sums_size(); ++e) {
    if (dtype == Dtype::kI8) {
      static_cast<int32_t*>(sums)[e] += int32_t(own.sums[e]);
    } else {
      static_cast<float*>(sums)[e] += own.sums[e];
    }
  }
}

void multiply_dense(Unit unit, Dtype dtype, const void* x, const void* y, void* sums) {
  Operands own{{}, {}, int(fragment_size())};
  for (int e = 0; e < own.count; ++e)
    own.x[e] = element(dtype, x, e), own.y[e] = element(dtype, y, e);
  accumulate(unit, dtype, own, sums);
}

}  // namespace

void multiply_fragments(Dtype dtype, const void* x, const void* y, void* sums) {
  multiply_dense(dtype == Dtype::kBF16 ? Unit::kBFloat16 : Unit::kAny, dtype, x, y, sums);
}

void multiply_float32(const Fragment<float>& x, const Fragment<float>& y, Sums<float>& sums) {
  multiply_dense(Unit::kFloat32, Dtype::kF32, &x, &y, &sums);
}

void multiply_tf32(const Fragment<float>& x, const Fragment<float>& y, Sums<float>& sums) {
  Fragment<float> cut[] = {x, y};
  for (Fragment<float>& f : cut) {
    for (uint32_t& bits : f.at) bits &= ~0x1fffu;
  }
  multiply_dense(Unit::kTf32, Dtype::kF32, &cut[0], &cut[1], &sums);
}

// A lane has eight neighbouring depths of y, and keeps two of each four in x.
void multiply_pruned(Dtype dtype, const void* x, uint32_t marks, const void* y, const void* z,
                     void* sums) {
  Operands own{{}, {}, 8};
  for (int e = 0; e < 4; ++e) {
    own.x[e / 2 * 4 + (marks >> 2 * e & 3)] += element(dtype, x, e);
    own.y[e] = element(dtype, y, e);
    own.y[4 + e] = element(dtype, z, e);
  }
  accumulate(Unit::kPruned, dtype, own, sums);
}

void multiply_lanes(Operands* const* lanes, uint32_t count, MatrixUnit unit) {
  double x[16][32] = {}, y[16][32] = {};
  for (uint32_t lane = 0; lane < count; ++lane) {
    const Operands& own = *lanes[lane];
    const int r = lane % 16, g = lane / 16;
    for (int e = 0; e < own.count; ++e) {
      const int k = unit == MatrixUnit::kMfma     ? own.count * g + e
                    : unit == MatrixUnit::kWmma11 ? e
                                                  : 8 * (e / 4) + 4 * g + e % 4;
      const bool differs =
          std::memcmp(&x[r][k], &own.x[e], 8) || std::memcmp(&y[r][k], &own.y[e], 8);
      if (unit == MatrixUnit::kWmma11 && g == 1 && differs)
        report("gfx11 wants the same operands in both halves of the wave");
      x[r][k] = own.x[e];
      y[r][k] = own.y[e];
    }
  }
  const int depth = unit == MatrixUnit::kMfma ? 4 * lanes[0]->count : 16;
  for (uint32_t lane = 0; lane < count; ++lane) {
    const int r = lane % 16, g = lane / 16;
    for (uint32_t e = 0; e < 256 / count; ++e) {
      const int row = unit == MatrixUnit::kMfma     ? 4 * g + e
                      : unit == MatrixUnit::kWmma11 ? 2 * e + g
                                                    : 8 * g + e;
      lanes[lane]->sums[e] = std::inner_product(x[row], x[row] + depth, y[r], 0.0);
    }
  }
}

}  // namespace jsr::gpu
