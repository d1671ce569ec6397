// Wave operations and conversions on any element type, built on the arch layer.
#pragma once

#include "gpu/arch/arch.h"

namespace jsr::gpu {

JSR_FN uint32_t lane_id() { return thread_id() & (wave_size() - 1); }
JSR_FN uint32_t wave_id() { return thread_id() / wave_size(); }
JSR_FN int log_wave_size() { return wave_size() == 64 ? 6 : 5; }
JSR_FN bool any_lane(bool vote) { return ballot(vote) != 0; }

// The `value` of another lane, counted within this one's aligned group of `lanes`.
template <class T>
JSR_FN T shuffle(T value, uint32_t lane, uint32_t lanes = wave_size()) {
  struct Words {
    uint32_t at[sizeof(T) / 4];
  };
  Words words = bit_cast<Words>(value);
  JSR_UNROLL
  for (uint32_t& word : words.at) word = shuffle_word(word, lane, lanes);
  return bit_cast<T>(words);
}

// Sums each of `x` over the lanes whose ids differ only in the bits from `low` up to below `high`.
template <class A, int V>
JSR_FN void sum_lanes(A (&x)[V], uint32_t low, uint32_t high) {
  for (uint32_t bit = low; bit < high; bit *= 2) {
    JSR_UNROLL
    for (int i = 0; i < V; ++i) x[i] = x[i] + shuffle(x[i], lane_id() ^ bit);
  }
}

// Takes the first of `all`, and moves the rest up, because registers cannot be indexed.
template <class A, int kAll, int V>
JSR_FN void take_first(A (&all)[kAll], A (&first)[V]) {
  JSR_UNROLL
  for (int i = 0; i < kAll; ++i) (i < V ? first[i] : all[i - V]) = all[i];
}

template <class A, class T>
JSR_FN A widen(T x) {
  if constexpr (kSame<T, BFloat16>) {
    return bit_cast<float>(uint32_t{x.bits} << 16);
  } else if constexpr (kSame<T, Half>) {
    return half_to_float(x.bits);
  } else {
    return static_cast<A>(x);
  }
}

template <class T, class A>
JSR_FN T narrow(A x) {
  if constexpr (kSame<T, BFloat16>) {
    return {float_to_bfloat16(x)};
  } else if constexpr (kSame<T, Half>) {
    return {float_to_half(x)};
  } else {
    return static_cast<T>(x);
  }
}

// sum + a * b, in an order that compiles to fused multiply-adds alone.
template <class A>
JSR_FN A multiply_add(A a, A b, A sum) {
  if constexpr (kIsComplex<A>) {
    return {sum.re + a.re * b.re - a.im * b.im, sum.im + a.re * b.im + a.im * b.re};
  } else {
    return sum + a * b;
  }
}

}  // namespace jsr::gpu
