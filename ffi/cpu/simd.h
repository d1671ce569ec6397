// Vectors for the SIMD level that this translation unit is compiled for, in a namespace of its own.
// Compilers' vector extensions do the arithmetic. Conversions use intrinsics, as g++ scalarises
// them.
#pragma once

#include <utility>

#include "common/soft_float.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace jsr::cpu::JSR_LEVEL {

#if defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class S, int W>
using Vec = typename LanesOf<S, W>::type;

// How many elements of type A fill a register.
template <class A>
constexpr int kWidth = kVectorBytes / sizeof(A);

// The first kBytes of a V, with zeros after them.
template <class V, size_t kBytes = sizeof(V)>
JSR_FN V read(const void* from) {
  V v{};
  __builtin_memcpy(&v, from, kBytes);
  return v;
}

template <size_t kBytes, class V>
JSR_FN void write(void* to, V v) {
  __builtin_memcpy(to, &v, kBytes);
}

// Writes a whole, aligned register around the caches. end_streaming() must follow the last.
template <class V>
JSR_FN void stream(void* to, V v) {
#if defined(__AVX512F__)
  _mm512_stream_si512(static_cast<__m512i*>(to), bit_cast<__m512i>(v));
#elif defined(__AVX2__)
  _mm256_stream_si256(static_cast<__m256i*>(to), bit_cast<__m256i>(v));
#else
  write<sizeof v>(to, v);
#endif
}

JSR_FN void end_streaming() {
#if defined(__AVX2__)
  _mm_sfence();
#endif
}

template <class V>
JSR_FN bool is_zero(V v) {
#if defined(__AVX2__)
  if constexpr (sizeof v == 32)
    return _mm256_testz_si256(__m256i(v), __m256i(v));
  else
    return _mm_testz_si128(__m128i(v), __m128i(v));
#else
  const auto halves = bit_cast<Vec<uint64_t, 2>>(v);
  return !(halves[0] | halves[1]);
#endif
}

// Keeps the compiler from reading parts of a vector from memory again.
template <class V>
JSR_FN V in_register(V v) {
#if defined(__AVX2__)
  asm("" : "+v"(v));
#endif
  return v;
}

// The element need not exist.
template <class T>
JSR_FN void prefetch(const T* base, size_t offset) {
  __builtin_prefetch(
      reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(base) + offset * sizeof(T)));
}

#if defined(__AVX2__)
// Reads 16 bytes or fewer.
template <size_t kBytes>
JSR_FN __m128i read_low(const void* from) {
  if constexpr (kBytes == 16) return read<__m128i>(from);
  return _mm_cvtsi64_si128(read<int64_t, (kBytes < 8 ? kBytes : 8)>(from));
}
#endif

// W small integers, each extended to 32 bits.
template <int W, class From,
          class To = std::conditional_t<std::is_signed_v<From>, int32_t, uint32_t>>
JSR_FN Vec<To, W> extend(const From* from) {
  using V = Vec<To, W>;
  [[maybe_unused]] constexpr bool kBytes = sizeof(From) == 1;
#if defined(__AVX512F__)
  if constexpr (W == 16) {
    return V(kBytes ? _mm512_cvtepi8_epi32(read<__m128i>(from))
                    : _mm512_cvtepu16_epi32(read<__m256i, W * sizeof(From)>(from)));
  }
#endif
#if defined(__AVX2__)
  if constexpr (W == 8 || W == 4) {
    const __m128i low = read_low<W * sizeof(From)>(from);
    if constexpr (W == 8) return V(kBytes ? _mm256_cvtepi8_epi32(low) : _mm256_cvtepu16_epi32(low));
    if constexpr (W == 4) return V(kBytes ? _mm_cvtepi8_epi32(low) : _mm_cvtepu16_epi32(low));
  }
#endif
  return cast_lanes<V>(read<Vec<From, W>>(from));
}

template <int W>
JSR_FN Vec<float, W> read_bfloats(const BFloat16* from) {
  using V = Vec<float, W>;
  // One shuffle moves each into the upper half of its lane.
#if defined(__AVX512F__)
  if constexpr (W == 16) {
    const auto order = Vec<uint32_t, W>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16;
    const __m512i low = _mm512_castsi256_si512(read<__m256i>(from));
    return V(_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, __m512i(order), low));
  }
#endif
#if defined(__AVX2__)
  if constexpr (W == 8) {
    const auto order = Vec<uint32_t, W>{0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000 + 0x01008080;
    return V(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(read<__m128i>(from)), __m256i(order)));
  }
#endif
  return bit_cast<V>(Vec<uint32_t, W>(extend<W>(&from->bits) << 16));
}

template <int W>
JSR_FN Vec<float, W> read_halves(const Half* from) {
  using V = Vec<float, W>;
#if defined(__AVX512F__)
  if constexpr (W == 16) return _mm512_cvtph_ps(read<__m256i>(from));
#endif
#if defined(__AVX2__)
  if constexpr (W == 8) return _mm256_cvtph_ps(read<__m128i>(from));
  if constexpr (W <= 4) {
    const __m128 four = _mm_cvtph_ps(read_low<2 * W>(from));
    return read<V>(&four);
  }
#elif defined(__aarch64__)
  const float32x4_t four = vcvt_f32_f16(read<float16x4_t, 2 * W>(from));
  return read<V>(&four);
#endif
  return soft::half_to_float<V>(extend<W>(&from->bits));
}

template <int W>
JSR_FN void write_halves(Half* to, Vec<float, W> x) {
#if defined(__AVX512F__)
  if constexpr (W == 16) return write<32>(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#endif
#if defined(__AVX2__)
  if constexpr (W == 8) return write<16>(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  if constexpr (W <= 4) {
    const __m128 four = read<__m128, sizeof x>(&x);
    return write<2 * W>(to, _mm_cvtps_ph(four, _MM_FROUND_TO_NEAREST_INT));
  }
#elif defined(__aarch64__)
  return write<2 * W>(to, vcvt_f16_f32(read<float32x4_t, sizeof x>(&x)));
#endif
  write<2 * W>(to, cast_lanes<Vec<uint16_t, W>>(soft::float_to_half<Vec<uint32_t, W>>(x)));
}

// W sums of type A, read from and written to any type that A widens.
template <class A, int W>
struct Simd {
  using V = Vec<A, W>;

  template <class T>
  static JSR_FN V load(const T* from) {
    if constexpr (kSame<T, BFloat16>) {
      return read_bfloats<W>(from);
    } else if constexpr (kSame<T, Half>) {
      return read_halves<W>(from);
    } else if constexpr (kSame<T, int8_t>) {
      return cast_lanes<V>(extend<W>(from));
    } else {
      return read<V>(from);
    }
  }

  template <class T>
  static JSR_FN void store(T* to, V x) {
    if constexpr (kSame<T, BFloat16>) {
      write<2 * W>(to, cast_lanes<Vec<uint16_t, W>>(soft::float_to_bfloat16<Vec<uint32_t, W>>(x)));
    } else if constexpr (kSame<T, Half>) {
      write_halves<W>(to, x);
    } else {
      write<sizeof(T) * W>(to, cast_lanes<Vec<T, W>>(x));
    }
  }

  template <class T>
  static JSR_FN V broadcast(const T* from) {
    if constexpr (kSame<T, BFloat16> && W >= 4)
      return V(Vec<uint32_t, W>(splat<Vec<uint16_t, 2 * W>>(from->bits)) << 16);
    return splat<V>(Simd<A, 1>::load(from));
  }

  static JSR_FN V multiply_add(V a, V b, V sum) { return sum + a * b; }
};

template <int kKeep, int kSet, int kFlip, class V, int... kLane>
JSR_FN V permute(V v, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(v, v, ((kLane & kKeep) | kSet) ^ kFlip...);
#else
  return __builtin_shuffle(v, decltype(v < v){((kLane & kKeep) | kSet) ^ kFlip...});
#endif
}

// Lane i of the result is lane ((i & kKeep) | kSet) ^ kFlip of `v`.
template <int kKeep, int kSet, int kFlip = 0, class V>
JSR_FN V permute(V v) {
  return permute<kKeep, kSet, kFlip>(v, std::make_integer_sequence<int, sizeof v / sizeof v[0]>{});
}

// Four values, repeated to fill W lanes.
template <int W, class T>
JSR_FN Vec<float, W> repeat_four(const T* from) {
  const Vec<float, 4> four = Simd<float, 4>::load(from);
#if defined(__AVX512F__)
  if constexpr (W == 16) return _mm512_broadcast_f32x4(four);
#endif
#if defined(__AVX2__)
  if constexpr (W == 8) return _mm256_set_m128(four, four);
#endif
  if constexpr (W == 4) return four;
}

// Complex numbers stay interleaved, as they are in memory.
template <class R, int W>
struct Simd<Complex<R>, W> {
  using V = Vec<R, 2 * W>;

  static JSR_FN V load(const Complex<R>* from) { return read<V>(from); }
  static JSR_FN void store(Complex<R>* to, V x) { write<sizeof x>(to, x); }

  static JSR_FN V signs() {
    V v = {};
    JSR_UNROLL
    for (int i = 0; i < 2 * W; ++i) v[i] = i % 2 ? 1 : -1;
    return v;
  }

  static JSR_FN V broadcast(const Complex<R>* from) {
    return signs() > 0 ? splat<V>(from->im) : splat<V>(from->re);
  }

  static JSR_FN V times_i(V x) { return signs() * permute<~0, 0, 1>(x); }

  static JSR_FN V multiply_add(V a, V b, V sum) {
    return sum + (permute<~1, 0>(a) * b + permute<~1, 1>(a) * times_i(b));
  }
};

struct SimdMath {
  template <class S, class X>
  static JSR_FN X logistic(X x, X t) {
#if defined(__AVX512F__)
    if constexpr (kSame<X, Vec<float, 16>>) {
      const X f = _mm512_reduce_ps(t, _MM_FROUND_TO_NEAREST_INT);
      return x / (X(_mm512_scalef_ps(exp2_less_one<S>(f) + 1.0f, t - f)) + 1.0f);
    }
#endif
    return PortableMath::logistic<S>(x, t);
  }
};

// The sum of the W elements of type A in `v`.
template <class A, int W>
JSR_FN A total(typename Simd<A, W>::V v) {
  if constexpr (W == 1) {
    return bit_cast<A>(v);
  } else if constexpr (W == 4 && kSame<A, float>) {
    // g++ would make the last step a horizontal add, which is slower.
    v += permute<~0, 0, 2>(v);
    return v[0] + in_register(permute<~0, 0, 1>(v))[0];
  } else {
    struct Halves {
      typename Simd<A, W / 2>::V low, high;
    };
    const Halves halves = bit_cast<Halves>(v);
    return total<A, W / 2>(halves.low + halves.high);
  }
}

}  // namespace jsr::cpu::JSR_LEVEL
