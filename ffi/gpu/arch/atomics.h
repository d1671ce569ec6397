// Atomic operations on shared or global memory. Those named for the device reach all its
// workgroups, and the others one.
#pragma once

#include "gpu/arch/arch.h"

namespace jsr::gpu {

// Stores `value` if the word holds `expected`, and returns what it held.
JSR_FN uint32_t compare_and_swap(uint32_t* word, uint32_t expected, uint32_t value) {
#if defined(JSR_ARCH_HEADER)
  // An emulated thread runs undisturbed until its next wave operation.
  if (*word != expected) return *word;
  *word = value;
  return expected;
#elif defined(__HIP__)
  __hip_atomic_compare_exchange_strong(word, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_WORKGROUP);
  return expected;
#else
  return atomicCAS(word, expected, value);
#endif
}

JSR_FN void atomic_min(uint32_t* word, uint32_t value) {
#if defined(JSR_ARCH_HEADER)
  *word = min(*word, value);
#elif defined(__HIP__)
  __hip_atomic_fetch_min(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
#else
  atomicMin(word, value);
#endif
}

JSR_FN void atomic_add(float* sum, float term) {
#if defined(JSR_ARCH_HEADER)
  *sum += term;
#elif defined(__HIP__)
  __hip_atomic_fetch_add(sum, term, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
#else
  atomicAdd(sum, term);
#endif
}

// Returns what the word held.
JSR_FN uint32_t atomic_or(uint32_t* word, uint32_t bits) {
#if defined(JSR_ARCH_HEADER)
  const uint32_t before = *word;
  *word |= bits;
  return before;
#elif defined(__HIP__)
  return __hip_atomic_fetch_or(word, bits, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP);
#else
  return atomicOr(word, bits);
#endif
}

JSR_FN void device_compare_and_swap(uint64_t* word, uint64_t expected, uint64_t value) {
#if defined(JSR_ARCH_HEADER)
  if (*word == expected) *word = value;
#elif defined(__HIP__)
  __hip_atomic_compare_exchange_strong(word, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
#else
  atomicCAS(reinterpret_cast<unsigned long long*>(word), expected, value);
#endif
}

// Returns what the word held.
JSR_FN uint64_t device_add(uint64_t* word, uint64_t value) {
#if defined(JSR_ARCH_HEADER)
  return (*word += value) - value;
#elif defined(__HIP__)
  return __hip_atomic_fetch_add(word, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
#else
  return atomicAdd(reinterpret_cast<unsigned long long*>(word), value);
#endif
}

// Orders this thread's accesses, and those that it has seen, as the whole device sees them.
JSR_FN void device_fence() {
#if defined(__HIP__)
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
#elif !defined(JSR_ARCH_HEADER)
  __threadfence();
#endif
}

}  // namespace jsr::gpu
