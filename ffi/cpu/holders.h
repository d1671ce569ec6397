// The ways to hold a strip of one row in registers while it is summed.
//
// A holder has kCount vectors of type V, and these members:
//   factor(value)                       what multiplies a row of b
//   multiply_add(factor, row, i, sum)   adds that product's vector i
//   store(to, sums)                     writes the strip's columns in order
#pragma once

#include "cpu/store.h"

namespace jsr::cpu::JSR_LEVEL {

// As the columns lie in memory.
template <class T, class A, int W, int R>
struct AsStored {
  using S = Simd<A, W>;
  using V = typename S::V;
  static constexpr int kCount = R, kLoadBytes = W * sizeof(T);
  Strip<W, R> strip;

  static JSR_FN V factor(const T* value) { return S::broadcast(value); }

  JSR_FN V multiply_add(V factor, const T* row, int i, V sum) const {
    return sum + factor * S::load(row + strip.offset(i));
  }

  template <class Out>
  JSR_FN void store(Out* to, const V (&sums)[R]) const {
    strip.template store<A>(to, [&](int i) { return sums[i]; });
  }
};

// The products with the values' real and imaginary parts, which are combined once for each row.
template <class T, int W, int R>
struct ByParts {
  using S = Simd<T, W>;
  using V = typename S::V;
  static constexpr int kCount = 2 * R, kLoadBytes = W * sizeof(T);
  Strip<W, R> strip;

  static JSR_FN T factor(const T* value) { return {value->re, value->im}; }

  JSR_FN V multiply_add(T factor, const T* row, int i, V sum) const {
    return sum + (i % 2 ? factor.im : factor.re) * S::load(row + strip.offset(i / 2));
  }

  JSR_FN void store(T* to, const V (&sums)[kCount]) const {
    strip.template store<T>(to, [&](int i) { return sums[2 * i] + S::times_i(sums[2 * i + 1]); });
  }
};

#if defined(__AVX512F__)
// A strip of at most 2W columns as the start of one vector, under a mask.
template <class T, class A, int W, int R>
struct Masked {
  using S = Simd<A, 2 * W>;
  using V = typename S::V;
  static constexpr int kCount = 1, kLoadBytes = 2 * W * sizeof(T);
  Strip<W, R> strip;

  static JSR_FN V factor(const T* value) { return S::broadcast(value); }

  JSR_FN uint64_t mask(size_t size) const { return ~uint64_t{0} >> (64 - (strip.last + W) * size); }

  JSR_FN V multiply_add(V factor, const T* row, int, V sum) const {
    const auto bytes = [&] {
      if constexpr (kLoadBytes <= 16)
        return _mm_maskz_loadu_epi8(mask(sizeof(T)), row);
      else
        return _mm256_maskz_loadu_epi8(mask(sizeof(T)), row);
    }();
    return sum + factor * S::load(reinterpret_cast<const T*>(&bytes));
  }

  template <class Out>
  JSR_FN void store(Out* to, const V (&sums)[1]) const {
    Out row[2 * W];
    S::store(row, sums[0]);
    if constexpr (sizeof row <= 16) {
      _mm_mask_storeu_epi8(to, mask(sizeof(Out)), read<__m128i, sizeof row>(row));
    } else if constexpr (sizeof row == 32) {
      _mm256_mask_storeu_epi8(to, mask(sizeof(Out)), read<__m256i>(row));
    } else {
      _mm512_mask_storeu_epi8(to, mask(sizeof(Out)), read<__m512i>(row));
    }
  }
};
#endif

// Returns use(holder), with the best holder for the strip.
template <class T, class A, int W, int R, class F>
JSR_FN auto with_holder(Strip<W, R> strip, F use) {
  if constexpr (kIsComplex<T>) {
    return use(ByParts<T, W, R>{strip});
#if defined(__AVX512F__)
  } else if constexpr ((R == 2 && W < kWidth<A> && W * sizeof(T) <= 16) ||
                       (W == 2 && sizeof(A) == 4)) {
    // A longer load would mostly span two cache lines. Two columns alone fill no register.
    return use(Masked<T, A, W, R>{strip});
#endif
  } else {
    return use(AsStored<T, A, W, R>{strip});
  }
}

}  // namespace jsr::cpu::JSR_LEVEL
