// AMD's matrix instructions. The host pass sees no architecture, and so no matrix unit.
#pragma once

namespace jsr::gpu {

enum class MatrixUnit { kNone, kMfma, kWmma11, kWmma12 };

#if defined(__gfx942__) || defined(__gfx950__) || defined(__gfx9_4_generic__)
#define JSR_SMFMAC
#endif

#if defined(__gfx908__) || defined(__gfx90a__) || defined(JSR_SMFMAC)
#define JSR_MFMA
constexpr MatrixUnit kUnit = MatrixUnit::kMfma;
constexpr int kMaxFragment = 4, kMaxSums = 4;
#elif defined(__gfx1250__)
// Its instructions are deeper than RDNA 4's, with the same lane layout.
constexpr MatrixUnit kUnit = MatrixUnit::kWmma12;
constexpr int kMaxFragment = 8, kMaxSums = 8;
#elif defined(__gfx1200__) || defined(__gfx1201__) || defined(__gfx12_generic__)
#define JSR_WMMA(types) __builtin_amdgcn_wmma_##types##_w32_gfx12
constexpr MatrixUnit kUnit = MatrixUnit::kWmma12;
constexpr int kMaxFragment = 8, kMaxSums = 8;
// Not __GFX11__, which gfx1170 defines too, with another lane layout.
#elif defined(__gfx1100__) || defined(__gfx1101__) || defined(__gfx1102__) || \
    defined(__gfx1103__) || defined(__gfx1150__) || defined(__gfx1151__) ||   \
    defined(__gfx1152__) || defined(__gfx1153__) || defined(__gfx11_generic__)
#define JSR_WMMA(types) __builtin_amdgcn_wmma_##types##_w32
constexpr MatrixUnit kUnit = MatrixUnit::kWmma11;
constexpr int kMaxFragment = 16, kMaxSums = 8;
#elif defined(__GFX9__) || defined(__GFX8__)
#error "This GPU has waves of 64 and no known matrix unit; leave it out of JSR_AMD_ARCHS."
#else
constexpr MatrixUnit kUnit = MatrixUnit::kNone;
constexpr int kMaxFragment = 16, kMaxSums = 8;
#endif

JSR_FN constexpr MatrixUnit matrix_unit() { return kUnit; }

JSR_FN constexpr bool has(Unit unit) {
#if defined(__gfx908__)
  // It lacks the 16-deep bfloat16 instruction, and meets the multi-pass algorithms in float32.
  if (unit == Unit::kBFloat16 || unit == Unit::kHalfSubnormals) return false;
#elif defined(__gfx90a__)
  if (unit == Unit::kMultipass || unit == Unit::kHalfSubnormals) return false;
#endif
#if !defined(__gfx942__)
  if (unit == Unit::kTf32) return false;
#endif
#if !defined(JSR_SMFMAC)
  if (unit == Unit::kPruned) return false;
#endif
  return unit == Unit::kFloat32 ? kUnit == MatrixUnit::kMfma : kUnit != MatrixUnit::kNone;
}

}  // namespace jsr::gpu

#include "gpu/arch/amd_fragments.h"

namespace jsr::gpu {

// The same bits as a vector of T, which is what the builtins take.
template <class T, class From>
JSR_FN auto as(const From& from) {
  typedef T Vector __attribute__((ext_vector_type(sizeof(From) / sizeof(T))));
  return bit_cast<Vector>(from);
}

template <class E, class A>
JSR_FN void multiply_fragments(const Fragment<E>& x, const Fragment<E>& y, Sums<A>& sums) {
  [[maybe_unused]] auto d = as<A>(sums);
#if defined(JSR_MFMA)
  if constexpr (kSame<E, Half>) {
    d = __builtin_amdgcn_mfma_f32_16x16x16f16(as<_Float16>(x), as<_Float16>(y), d, 0, 0, 0);
  } else if constexpr (kSame<E, BFloat16>) {
#if !defined(__gfx908__)
    d = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(as<short>(x), as<short>(y), d, 0, 0, 0);
#endif
  } else {
#if defined(JSR_SMFMAC)
    // The instruction is 32 deep, and gets zeros for the rest.
    d = __builtin_amdgcn_mfma_i32_16x16x32_i8(x.at[0], y.at[0], d, 0, 0, 0);
#else
    d = __builtin_amdgcn_mfma_i32_16x16x16i8(x.at[0], y.at[0], d, 0, 0, 0);
#endif
  }
#elif defined(__gfx1250__)
  // The instructions are 32 or 64 deep, and get zeros for the rest.
  Pack<uint32_t, 8> left = {}, right = {};
  JSR_UNROLL
  for (size_t i = 0; i < sizeof(x) / 4; ++i) left.at[i] = x.at[i], right.at[i] = y.at[i];
  if constexpr (kSame<E, Half>) {
    d = __builtin_amdgcn_wmma_f32_16x16x32_f16(false, as<_Float16>(left), false,
                                               as<_Float16>(right), 0, d, false, false);
  } else if constexpr (kSame<E, BFloat16>) {
    d = __builtin_amdgcn_wmma_f32_16x16x32_bf16(false, as<__bf16>(left), false, as<__bf16>(right),
                                                0, d, false, false);
  } else {
    d = __builtin_amdgcn_wmma_i32_16x16x64_iu8(true, as<int>(left), true, as<int>(right), d, false,
                                               false);
  }
#elif defined(JSR_WMMA)
  if constexpr (kSame<E, Half>) {
    d = JSR_WMMA(f32_16x16x16_f16)(as<_Float16>(x), as<_Float16>(y), d);
  } else if constexpr (kSame<E, BFloat16>) {
    d = JSR_WMMA(f32_16x16x16_bf16)(as<short>(x), as<short>(y), d);
  } else {
    d = JSR_WMMA(i32_16x16x16_iu8)(true, as<int>(x), true, as<int>(y), d, false);
  }
#endif
  sums = bit_cast<Sums<A>>(d);
}

JSR_FN void multiply_float32(const Fragment<float>& x, const Fragment<float>& y,
                             Sums<float>& sums) {
#if defined(JSR_MFMA)
  auto d = as<float>(sums);
  JSR_UNROLL
  for (int e = 0; e < 4; ++e)
    d = __builtin_amdgcn_mfma_f32_16x16x4f32(as<float>(x)[e], as<float>(y)[e], d, 0, 0, 0);
  sums = bit_cast<Sums<float>>(d);
#endif
}

JSR_FN void multiply_tf32(const Fragment<float>& x, const Fragment<float>& y, Sums<float>& sums) {
#if defined(__gfx942__)
  auto d = as<float>(sums);
  d = __builtin_amdgcn_mfma_f32_16x16x8_xf32(as<float>(x).lo, as<float>(y).lo, d, 0, 0, 0);
  d = __builtin_amdgcn_mfma_f32_16x16x8_xf32(as<float>(x).hi, as<float>(y).hi, d, 0, 0, 0);
  sums = bit_cast<Sums<float>>(d);
#endif
}

template <class E, class A>
JSR_FN void multiply_pruned(const Fragment<E>& x, uint32_t marks, const Fragment<E>& y,
                            const Fragment<E>& z, Sums<A>& sums) {
#if defined(JSR_SMFMAC)
  auto d = as<A>(sums);
  if constexpr (kSame<E, int8_t>) {
    // The instruction is 64 deep, and gets zeros at valid marks for the rest.
    const Pack<uint32_t, 2> kept{{x.at[0], 0}};
    const Pack<uint32_t, 4> dense{{y.at[0], z.at[0], 0, 0}};
    d = __builtin_amdgcn_smfmac_i32_16x16x64_i8(as<int>(kept), as<int>(dense), d, marks | 0x4400, 0,
                                                0);
  } else {
    const Pack<uint32_t, 4> dense{{y.at[0], y.at[1], z.at[0], z.at[1]}};
    if constexpr (kSame<E, Half>) {
      d = __builtin_amdgcn_smfmac_f32_16x16x32_f16(as<_Float16>(x), as<_Float16>(dense), d, marks,
                                                   0, 0);
    } else {
      d = __builtin_amdgcn_smfmac_f32_16x16x32_bf16(as<short>(x), as<short>(dense), d, marks, 0, 0);
    }
  }
  sums = bit_cast<Sums<A>>(d);
#endif
}

}  // namespace jsr::gpu
