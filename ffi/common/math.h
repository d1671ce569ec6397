// Branch-free elementary functions. X is a scalar of type S or a SIMD vector of them.
// AMD device code has no math library, and CPU code needs these inlined across whole vectors.
#pragma once

#include "common/types.h"

namespace jsr {

template <class X, class S>
JSR_FN X splat(S value) {
  return value - X{};
}

// Lanes<U, X, S> has as many elements of type U as X has of type S.
template <class U, int kCount>
struct LanesOf {
  typedef U type __attribute__((vector_size(kCount * sizeof(U))));
};
template <class U>
struct LanesOf<U, 1> {
  using type = U;
};
template <class U, class X, class S>
using Lanes = typename LanesOf<U, sizeof(X) / sizeof(S)>::type;

// Adding this to a small number leaves its nearest integer in the low bits of the sum.
template <class S>
constexpr S kRounder = kSame<S, float> ? 0x1.8p23 : 0x1.8p52;

// The Taylor coefficient ln(2)^k / k! of 2^f.
template <int k>
constexpr double kExp2Term = kExp2Term<k - 1> * 0.693147180559945309417 / k;
template <>
inline constexpr double kExp2Term<0> = 1;

template <class S, int kDegree, int k = 1, class X>
JSR_FN X exp2_series(X f) {
  constexpr S term = kExp2Term<k>;
  if constexpr (k == kDegree) {
    return splat<X>(term);
  } else {
    return exp2_series<S, kDegree, k + 1>(f) * f + term;
  }
}

// 2^f - 1 for |f| <= 1/2, to the precision of S.
template <class S, class X>
JSR_FN X exp2_less_one(X f) {
  if constexpr (kSame<S, float>) {
    return exp2_series<S, 6>(f) * f;
  } else {
    // A short series, squared three times, needs fewer constants than AMD has registers for.
    f *= 0.125;
    X rest = exp2_series<S, 8>(f) * f;
    for (int i = 0; i < 3; ++i) rest = rest * rest + (rest + rest);
    return rest;
  }
}

// 2^x = scale * (1 + rest). The scale ends at 0 and at infinity.
template <class X>
struct Power {
  X scale, rest;
};

template <class S, class X>
JSR_FN Power<X> split_exp2(X x) {
  constexpr bool kSingle = kSame<S, float>;
  constexpr S kBias = kSingle ? 127 : 1023;
  constexpr S kShift = kRounder<S> + kBias;
  using Bits = Lanes<std::conditional_t<kSingle, uint32_t, uint64_t>, X, S>;
  x = min(max(x, splat<X>(-kBias)), splat<X>(kBias + 1));
  const X shifted = x + kShift;
  const X f = x - (shifted - kShift);
  return {bit_cast<X>(Bits(bit_cast<Bits>(shifted) << (kSingle ? 23 : 52))), exp2_less_one<S>(f)};
}

// x / (1 + 2^t). A back end overloads this where it has faster instructions.
struct PortableMath {
  template <class S, class X>
  static JSR_FN X logistic(X x, X t) {
    const Power<X> power = split_exp2<S>(t);
    return x / (power.scale * (power.rest + S(1)) + S(1));
  }
};

constexpr double kLog2E = 1.44269504088896340736;

template <class S, class X>
JSR_FN X magnitude(X x) {
  return x <= S(0) ? S(0) - x : x;
}

// Through 2^t - 1, which keeps the relative accuracy near zero.
template <class S, class X>
JSR_FN X tanh(X x) {
  const Power<X> power = split_exp2<S>(magnitude<S>(x) * S(-2 * kLog2E));
  const X less_one = power.scale * power.rest + (power.scale - S(1));
  const X negative = less_one / (less_one + S(2));
  return x > S(0) ? -negative : negative;
}

// Converts each element, as a C cast does.
template <class To, class From>
JSR_FN To cast_lanes(From x) {
  if constexpr (std::is_arithmetic_v<From>) {
    return static_cast<To>(x);
  } else {
    return __builtin_convertvector(x, To);
  }
}

// Clamps a sum to what T holds, if T is a narrower integer.
template <class T, class X>
JSR_FN X saturated(X x) {
  if constexpr (kSame<T, int8_t>) x = min(max(x, splat<X>(-128)), splat<X>(127));
  return x;
}

}  // namespace jsr
