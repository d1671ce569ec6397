// The arch layer of the wave emulator: each GPU thread is a fiber on the CPU.
#pragma once

#include <functional>

#define JSR_FN inline
#define JSR_UNROLL
#define JSR_NO_UNROLL
#define JSR_UNROLL_DEPTH
#include "common/soft_float.h"

#define JSR_KERNEL(threads, blocks)
#define JSR_TILE_KERNEL(waves, blocks)
#define JSR_ARGS(Type) const Type

namespace jsr::gpu {

// These exist only inside a kernel, as on a GPU. Host code that calls one fails the launch.
uint32_t wave_size();
uint32_t thread_id();
uint32_t block_threads();
Dims block_id();
Dims grid_size();
void* shared_memory();
void barrier();
void wave_barrier();
uint32_t shuffle_word(uint32_t word, uint32_t lane, uint32_t lanes = wave_size());
uint64_t ballot(bool vote);

// Fails the launch, once the thread that calls it has stopped.
void report(const char* broken_rule) noexcept;

inline uint32_t per_lane(uint32_t x) { return x; }

template <class T>
T here(T x) {
  return x;
}

template <class T>
const T* held(const T* pointer) {
  wave_barrier();
  return pointer;
}

inline uint32_t count_bits(uint64_t votes) { return __builtin_popcountll(votes); }

template <class Args>
const Args& reread(const Args& args) {
  return args;
}

template <class T>
T load_readonly(const T* from) {
  if (reinterpret_cast<uintptr_t>(from) % sizeof(T)) report("a load is misaligned");
  return *from;
}

inline void prefetch(const void* address) { (void)*static_cast<const volatile char*>(address); }

inline float half_to_float(uint16_t bits) { return soft::half_to_float<float>(uint32_t{bits}); }
inline uint16_t float_to_half(float x) { return soft::float_to_half<uint32_t>(x); }
inline uint16_t float_to_bfloat16(float x) { return soft::float_to_bfloat16<uint32_t>(x); }
inline uint32_t pack_bfloat16(float low, float high) {
  return float_to_bfloat16(low) | uint32_t{float_to_bfloat16(high)} << 16;
}
inline float fast_exp2(float x) { return __builtin_exp2f(x); }
inline float fast_divide(float x, float y) { return x * (1 / y); }

Device current_device();
inline Device query_device(int) { return current_device(); }
uint32_t compiled_features();
void run_grid(const Launch& launch, const std::function<void()>& kernel);

template <class Args>
using Kernel = void (*)(Args);

template <class Args>
void launch_kernel(Kernel<Args> kernel, const Launch& launch, Stream, Args args) {
  static_assert(sizeof(Args) <= 4096, "kernel arguments are limited to 4 KiB");
  run_grid(launch, [&] { kernel(args); });
}

}  // namespace jsr::gpu

#include "emulator/matrix.h"
#include "gpu/arch/plain_sources.h"
