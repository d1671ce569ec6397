// The arch layer for nvcc.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "gpu/arch/device_cache.h"

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "The kernels need compute capability 8.0 or later."
#endif

#define JSR_FN __device__ __forceinline__
#define JSR_ANYWHERE __host__ __device__
#define JSR_UNROLL _Pragma("unroll")
#define JSR_NO_UNROLL _Pragma("unroll 1")
#define JSR_KERNEL(threads, blocks) __global__ __launch_bounds__(threads, blocks)
#define JSR_UNROLL_DEPTH JSR_UNROLL
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define JSR_HOPPER
#define JSR_TILE_KERNEL(waves, blocks) JSR_KERNEL(32 * (waves + 1), blocks)
#else
#define JSR_TILE_KERNEL(waves, blocks) JSR_KERNEL(32 * waves, blocks)
#endif
#define JSR_ARGS(Type) const __grid_constant__ Type

#include "common/types.h"

namespace jsr::gpu {

JSR_FN uint32_t wave_size() { return 32; }
JSR_FN uint32_t thread_id() { return threadIdx.x; }
JSR_FN uint32_t block_threads() { return blockDim.x; }
JSR_FN Dims block_id() { return {blockIdx.x, blockIdx.y, blockIdx.z}; }
JSR_FN Dims grid_size() { return {gridDim.x, gridDim.y, gridDim.z}; }

JSR_FN void* shared_memory() {
  extern __shared__ __align__(1024) uint4 memory[];
  return memory;
}

JSR_FN uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

template <class Args>
JSR_FN const Args& reread(const Args& args) {
  return args;
}

JSR_FN uint32_t per_lane(uint32_t x) { return x; }

template <class T>
JSR_FN T here(T x) {
  return x;
}

// The assembler would work the pointer out again for each conditional load. It cannot see through
// a shuffle.
template <class T>
JSR_FN const T* held(const T* pointer) {
  return reinterpret_cast<const T*>(__shfl_xor_sync(~0u, reinterpret_cast<uint64_t>(pointer), 0));
}

JSR_FN void barrier() { __syncthreads(); }
JSR_FN void wave_barrier() { __syncwarp(); }
JSR_FN uint32_t shuffle_word(uint32_t word, uint32_t lane, uint32_t lanes = 32) {
  return __shfl_sync(~0u, word, lane, lanes);
}
JSR_FN uint64_t ballot(bool vote) { return __ballot_sync(~0u, vote); }
JSR_FN uint32_t count_bits(uint64_t votes) { return __popc(static_cast<uint32_t>(votes)); }

// Reads memory that no kernel is writing, in one access.
template <class T>
JSR_FN T load_readonly(const T* from) {
  using Word = std::conditional_t<
      sizeof(T) == 16, uint4,
      std::conditional_t<
          sizeof(T) == 8, uint2,
          std::conditional_t<sizeof(T) == 4, uint32_t,
                             std::conditional_t<sizeof(T) == 2, uint16_t, uint8_t>>>>;
  return bit_cast<T>(__ldg(reinterpret_cast<const Word*>(from)));
}

JSR_FN void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// These are PTX because cuda_fp16.h needs the CCCL headers, which pip's nvcc lacks.
JSR_FN float half_to_float(uint16_t bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

JSR_FN uint16_t float_to_half(float x) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

JSR_FN uint16_t float_to_bfloat16(float x) {
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

JSR_FN uint32_t pack_bfloat16(float low, float high) {
  uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

JSR_FN float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

JSR_FN float fast_divide(float x, float y) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(y));
  return x * y;
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
  }
}

inline Device query_device(int ordinal) {
  int compute_units;
  check(cudaDeviceGetAttribute(&compute_units, cudaDevAttrMultiProcessorCount, ordinal));
  return {32, static_cast<uint32_t>(compute_units), 1};
}

inline int get_current_ordinal() {
  int ordinal;
  check(cudaGetDevice(&ordinal));
  return ordinal;
}

// The host reads the features from a kernel's bound on its threads.
template <class = void>
#if defined(JSR_HOPPER)
JSR_KERNEL(32 * (kMultipass | kCopyEngine), 1)
#else
JSR_KERNEL(32 * kMultipass, 1)
#endif
void feature_kernel() {
}

inline uint32_t query_features(int) {
  cudaFuncAttributes attributes;
  check(cudaFuncGetAttributes(&attributes, feature_kernel<>));
  return attributes.maxThreadsPerBlock / 32;
}

template <class Args>
using Kernel = void (*)(Args);

template <class Args>
void launch_kernel(Kernel<Args> kernel, const Launch& launch, Stream stream, Args args) {
  void* pointers[] = {&args};
  if (launch.shared_bytes > 48 << 10) {
    // Always the same limit, as other threads may be launching this kernel.
    int limit;
    check(cudaDeviceGetAttribute(&limit, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                                 get_current_ordinal()));
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, limit));
  }
  if (launch.resident) {
    // The driver would set aside shared memory for more workgroups, and the cache gets the rest.
    int all;
    check(cudaDeviceGetAttribute(&all, cudaDevAttrMaxSharedMemoryPerMultiprocessor,
                                 get_current_ordinal()));
    const int percent = 100 * launch.resident * (launch.shared_bytes + 1024) / all;
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                               percent < 100 ? percent : 100));
  }
  check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel),
                         dim3(launch.grid.x, launch.grid.y, launch.grid.z), dim3(launch.threads),
                         pointers, launch.shared_bytes, static_cast<cudaStream_t>(stream)));
}

}  // namespace jsr::gpu

#include "gpu/arch/nvidia_matrix.h"
// These build on the fragments.
#include "gpu/arch/hopper_matrix.h"
#include "gpu/arch/hopper_pipeline.h"
