// What the innermost SpMM kernels multiply: the entries of one matrix, and a strip of b.
#pragma once

#include "cpu/simd.h"

namespace jsr::cpu::JSR_LEVEL {

// With kInOrder there are no positions, and the values lie in the order of the entries.
template <class T, bool kInOrder>
struct Factors {
  const uint32_t *indices, *positions;
  const T *values, *b;
  size_t row_bytes;
  uint32_t cols, nse;

  JSR_FN const T* value(size_t entry) const {
    return values + (kInOrder ? entry : min(positions[entry], nse - 1));
  }

  JSR_FN const T* row(size_t col) const {
    return reinterpret_cast<const T*>(reinterpret_cast<const char*>(b) + col * row_bytes);
  }

  // Whether kCount entries from `first` on, a multiple of four, all have columns in range.
  template <int kCount>
  JSR_FN bool are_stored(size_t first) const {
    using Four = Vec<uint32_t, 4>;
    Four top = read<Four>(indices + first);
    JSR_UNROLL
    for (int i = 4; i < kCount; i += 4) top = max(top, read<Four>(indices + first + i));
#if defined(__AVX512F__)
    return !_mm_cmpge_epu32_mask(__m128i(top), _mm_set1_epi32(cols));
#else
    return is_zero(top >= cols);
#endif
  }
};

}  // namespace jsr::cpu::JSR_LEVEL
