// Element types, and the visitors that turn a run-time dtype into one of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

// Marks code that kernels run. A back end may define it first.
#ifndef JSR_FN
#define JSR_FN inline
#endif
// Marks code that launchers run too.
#ifndef JSR_ANYWHERE
#define JSR_ANYWHERE
#endif
#ifndef JSR_UNROLL
#define JSR_UNROLL _Pragma("GCC unroll 16")
#define JSR_NO_UNROLL _Pragma("GCC unroll 1")
#endif

namespace jsr {

// No kernel computes in kU16, which holds the marks of a 2:4 matrix.
enum class Dtype : uint8_t { kF32, kBF16, kF16, kF64, kC64, kC128, kI8, kI32, kU16 };

// In the order of ALGORITHMS in _plans/calls.py.
enum class Algorithm : uint8_t { kFull, kF16, kBF16, kBF16X3, kBF16X6, kBF16X9, kTf32, kTf32X3 };

struct Precision {
  Algorithm algorithm;
  bool named;  // A device that lacks it must refuse the call.
};

// A hexadecimal digit for each Dtype, the first lowest. Device code cannot index a host table.
JSR_ANYWHERE constexpr int log_byte_size(Dtype dtype) {
  return 0x120433112 >> 4 * static_cast<int>(dtype) & 15;
}

inline __attribute__((always_inline)) int byte_size(Dtype dtype) {
  return 1 << log_byte_size(dtype);
}

JSR_ANYWHERE constexpr bool is_multipass(Algorithm algorithm) {
  return algorithm >= Algorithm::kBF16X3 && algorithm <= Algorithm::kBF16X9;
}

struct BFloat16 {
  uint16_t bits;
};

struct Half {
  uint16_t bits;
};

template <class R>
struct alignas(2 * sizeof(R)) Complex {
  R re, im;
};

template <class R>
JSR_FN Complex<R> operator+(Complex<R> a, Complex<R> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class R>
JSR_FN Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

template <class T>
constexpr bool kIsComplex = false;
template <class R>
constexpr bool kIsComplex<Complex<R>> = true;

template <class T, class U>
constexpr bool kSame = std::is_same_v<T, U>;

template <class T>
constexpr Dtype kDtype = kSame<T, float>             ? Dtype::kF32
                         : kSame<T, BFloat16>        ? Dtype::kBF16
                         : kSame<T, Half>            ? Dtype::kF16
                         : kSame<T, double>          ? Dtype::kF64
                         : kSame<T, Complex<float>>  ? Dtype::kC64
                         : kSame<T, Complex<double>> ? Dtype::kC128
                         : kSame<T, int8_t>          ? Dtype::kI8
                                                     : Dtype::kI32;

template <class T>
struct Tag {
  using type = T;
};

template <class To, class From>
JSR_FN To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof to);
  return to;
}

// These also serve SIMD vectors. A NaN in `a` comes through.
template <class X>
JSR_FN X min(X a, X b) {
  return b < a ? b : a;
}

template <class X>
JSR_FN X max(X a, X b) {
  return a < b ? b : a;
}

// Calls f(Tag<T>) for `dtype`, which is A or a narrower type of its kind.
template <class A, class F>
JSR_FN void visit_stored(Dtype dtype, F f) {
  if constexpr (kSame<A, float>) {
    if (dtype == Dtype::kBF16) return f(Tag<BFloat16>{});
    if (dtype == Dtype::kF16) return f(Tag<Half>{});
  } else if constexpr (kSame<A, int32_t>) {
    if (dtype == Dtype::kI8) return f(Tag<int8_t>{});
  }
  f(Tag<A>{});
}

// Calls f(Tag<T>, Tag<A>) for operands of type T that are summed in A. False if no kernel does
// that.
template <class F>
bool visit_product(Dtype operands, Dtype sums, F f) {
  const auto tries = [&](auto t, auto a) {
    const bool match = operands == kDtype<typename decltype(t)::type> &&
                       sums == kDtype<typename decltype(a)::type>;
    if (match) f(t, a);
    return match;
  };
  const auto itself = [&](auto t) { return tries(t, t); };
  return itself(Tag<float>{}) || tries(Tag<BFloat16>{}, Tag<float>{}) ||
         tries(Tag<Half>{}, Tag<float>{}) || itself(Tag<double>{}) ||
         itself(Tag<Complex<float>>{}) || itself(Tag<Complex<double>>{}) ||
         itself(Tag<int32_t>{}) || tries(Tag<int8_t>{}, Tag<int32_t>{}) ||
         tries(Tag<int8_t>{}, Tag<float>{});
}

}  // namespace jsr
