// The emulator's matrix instructions, under AMD's own fragment layouts.
#pragma once

namespace jsr::gpu {

enum class MatrixUnit { kNone, kMfma, kWmma11, kWmma12 };

constexpr int kMaxFragment = 16, kMaxSums = 8;

MatrixUnit matrix_unit();
bool has(Unit unit);

}  // namespace jsr::gpu

#include "gpu/arch/amd_fragments.h"

namespace jsr::gpu {

// These fail the launch on an architecture that lacks the instruction.
void multiply_fragments(Dtype dtype, const void* x, const void* y, void* sums);
void multiply_pruned(Dtype dtype, const void* x, uint32_t marks, const void* y, const void* z,
                     void* sums);
void multiply_float32(const Fragment<float>& x, const Fragment<float>& y, Sums<float>& sums);
void multiply_tf32(const Fragment<float>& x, const Fragment<float>& y, Sums<float>& sums);

template <class E, class A>
void multiply_fragments(const Fragment<E>& x, const Fragment<E>& y, Sums<A>& sums) {
  multiply_fragments(kDtype<E>, &x, &y, &sums);
}

template <class E, class A>
void multiply_pruned(const Fragment<E>& x, uint32_t marks, const Fragment<E>& y,
                     const Fragment<E>& z, Sums<A>& sums) {
  multiply_pruned(kDtype<E>, &x, marks, &y, &z, &sums);
}

// What one lane gives to an instruction, and gets back.
struct Operands {
  double x[16], y[16];
  int count;
  double sums[kMaxSums];
};

// Waits for the wave's other lanes, and calls multiply_lanes once for all of them.
void matrix_instruction(Operands& own);
void multiply_lanes(Operands* const* lanes, uint32_t count, MatrixUnit unit);

}  // namespace jsr::gpu
