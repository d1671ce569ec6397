// The arch layer for clang in HIP mode. It needs no ROCm headers and no device library.
#pragma once

#include "gpu/arch/device_cache.h"
#include "gpu/arch/hip_device.h"

#define JSR_FN __attribute__((device, always_inline)) inline
#define JSR_ANYWHERE __attribute__((host, device))
#define JSR_UNROLL _Pragma("unroll")
#define JSR_NO_UNROLL _Pragma("unroll 1")
// MI100 has half the vector registers of later GPUs, and a third of them would not hold a kernel.
#if defined(__gfx908__)
#define JSR_WAVES_PER_SIMD(count) ((count) == 3 ? 2 : (count))
#else
#define JSR_WAVES_PER_SIMD(count) (count)
#endif
#define JSR_KERNEL(threads, blocks)                               \
  __attribute__((global, amdgpu_flat_work_group_size(1, threads), \
                 amdgpu_waves_per_eu(JSR_WAVES_PER_SIMD((threads) * (blocks) / 256))))
#if defined(__GFX9__)
#define JSR_UNROLL_DEPTH _Pragma("unroll 2")
// MI100 keeps its matrix registers apart, and two waves on a SIMD would leave too few of the rest.
#if defined(__gfx908__)
#define JSR_TILE_WAVES 1
#else
#define JSR_TILE_WAVES 2
#endif
#define JSR_TILE_KERNEL(waves, blocks)                               \
  __attribute__((global, amdgpu_flat_work_group_size(1, 64 * waves), \
                 amdgpu_waves_per_eu(JSR_TILE_WAVES)))
#else
// A wave of 32 has registers for the fragments of one depth.
#define JSR_UNROLL_DEPTH JSR_NO_UNROLL
#define JSR_TILE_KERNEL(waves, blocks) \
  __attribute__((global, amdgpu_flat_work_group_size(1, 32 * waves)))
#endif
#define JSR_ARGS(Type) const DieMapping, const Type

#include "common/types.h"
#include "gpu/arch/die_mapping.h"

namespace jsr::gpu {

JSR_FN uint32_t wave_size() { return __builtin_amdgcn_wavefrontsize(); }
JSR_FN uint32_t thread_id() { return __builtin_amdgcn_workitem_id_x(); }
JSR_FN uint32_t block_threads() { return __builtin_amdgcn_workgroup_size_x(); }

// From code object version 5 on, the runtime's hidden arguments start with the grid in workgroups.
// The grid_size builtins would read the dispatch packet, and count in threads.
JSR_FN Dims grid_size() { return *(const Dims*)__builtin_amdgcn_implicitarg_ptr(); }

JSR_FN Dims block_id() {
  uint32_t x = __builtin_amdgcn_workgroup_id_x();
#if defined(__gfx942__) || defined(__gfx950__) || defined(__gfx9_4_generic__)
  x = ((const DieMapping*)__builtin_amdgcn_kernarg_segment_ptr())->remap(x, grid_size().x);
#endif
  return {x, __builtin_amdgcn_workgroup_id_y(), __builtin_amdgcn_workgroup_id_z()};
}

JSR_FN void* shared_memory() {
  extern __attribute__((shared, aligned(16))) char memory[];
  return memory;
}

// The compiler would load every argument before the outermost loop, and run out of scalar
// registers.
template <class Args>
JSR_FN const Args& reread(const Args&) {
  auto* segment = __builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : "+s"(segment));
  static_assert(alignof(Args) <= sizeof(DieMapping));
  return *(const Args*)((const DieMapping*)segment + 1);
}

JSR_FN uint32_t per_lane(uint32_t x) {
  asm("" : "+v"(x));
  return x;
}

template <class T>
JSR_FN T here(T x) {
  asm volatile("" : "+v"(x));
  return x;
}

template <class T>
JSR_FN const T* held(const T* pointer) {
  return pointer;
}

JSR_FN void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

JSR_FN void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

JSR_FN uint32_t shuffle_word(uint32_t word, uint32_t lane, uint32_t lanes = wave_size()) {
  // The hint lets a constant lane become the instruction's offset, and not a register of its own.
  const uint32_t leader =
      lanes == wave_size() ? 0 : per_lane((thread_id() & (wave_size() - lanes)) * 4);
  return __builtin_amdgcn_ds_bpermute(leader + lane * 4, word);
}

JSR_FN uint64_t ballot(bool vote) { return __builtin_amdgcn_ballot_w64(vote); }
JSR_FN uint32_t count_bits(uint64_t votes) { return __builtin_popcountll(votes); }

// Reads memory that no kernel is writing, in one access.
template <class T>
JSR_FN T load_readonly(const T* from) {
  if constexpr (sizeof(T) > 4) {
    typedef uint32_t Words __attribute__((vector_size(sizeof(T)), may_alias));
    return bit_cast<T>(*reinterpret_cast<const Words*>(from));
  } else {
    return *from;
  }
}

// Most AMD GPUs have no such instruction, and there this is nothing.
JSR_FN void prefetch(const void* address) { __builtin_prefetch(address); }

JSR_FN float half_to_float(uint16_t bits) { return bit_cast<_Float16>(bits); }
JSR_FN uint16_t float_to_half(float x) { return bit_cast<uint16_t>(static_cast<_Float16>(x)); }
JSR_FN uint16_t float_to_bfloat16(float x) { return bit_cast<uint16_t>(static_cast<__bf16>(x)); }
JSR_FN uint32_t pack_bfloat16(float low, float high) {
  return float_to_bfloat16(low) | uint32_t{float_to_bfloat16(high)} << 16;
}
JSR_FN float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
JSR_FN float fast_divide(float x, float y) { return x * __builtin_amdgcn_rcpf(y); }

template <class Args>
using Kernel = void (*)(DieMapping, Args);

template <class Args>
void launch_kernel(Kernel<Args> kernel, const Launch& launch, Stream stream, Args args) {
  DieMapping mapping(current_device().die_count);
  void* pointers[] = {&mapping, &args};
  check(hipLaunchKernel(reinterpret_cast<const void*>(kernel),
                        dim3{launch.grid.x, launch.grid.y, launch.grid.z},
                        dim3{launch.threads, 1, 1}, pointers, launch.shared_bytes, stream));
}

}  // namespace jsr::gpu

#include "gpu/arch/amd_matrix.h"
#include "gpu/arch/plain_sources.h"

namespace jsr::gpu {

// The host reads the features as the size of a kernel's static shared memory.
template <class = void>
JSR_KERNEL(256, 1)
void feature_kernel(uint32_t index) {
  __attribute__((shared)) char memory[16 * (1 + (has(Unit::kMultipass) ? kMultipass : 0))];
  static_cast<volatile char*>(memory)[index] = 0;
}

inline uint32_t query_features(int) {
  hipFuncAttributes attributes;
  check(hipFuncGetAttributes(&attributes, reinterpret_cast<const void*>(feature_kernel<>)));
  return attributes.sharedSizeBytes / 16 - 1;
}

}  // namespace jsr::gpu
