// Rows times a single vector. Lanes run along the row.
#pragma once

#include "cpu/factors.h"
#include "cpu/row_styles.h"

namespace jsr::cpu::JSR_LEVEL {

// The elements at(0), at(1), ..., widened to A.
template <class A, class At, int... kLane>
JSR_FN auto gathered(At at, std::integer_sequence<int, kLane...>) {
  using T = std::remove_pointer_t<decltype(at(0))>;
  constexpr int W = sizeof...(kLane);
  if constexpr (sizeof(T) == 2) {
    const Vec<uint16_t, 2 * W> narrow{at(kLane)->bits...};
    return Simd<A, W>::load(reinterpret_cast<T*>(&narrow));
  } else {
    return Vec<A, W>{Simd<A, 1>::load(at(kLane))...};
  }
}

// Writes the sums of kRows rows with the same columns. The first has the entries from `e` to `end`.
template <int kRows, bool kRagged, class A, class T, bool kInOrder, class Out>
JSR_FN void dot_set(const Factors<T, kInOrder>& f, size_t e, size_t end, Out* out) {
  // Elements are fetched one by one, so wider vectors would only add shuffles.
  constexpr int W = 16 / sizeof(A), kGroup = 2 * W;
  constexpr auto kLanes = std::make_integer_sequence<int, W>{};
  using V = Vec<A, W>;
  const size_t length = end - e;
  const auto add = [&](V(&sums)[kRows], size_t first) {
    const auto element = [&](int i) {
      // Two indices share a load.
      return f.b + uint32_t(read<uint64_t>(f.indices + first + i / 2 * 2) >> i % 2 * 32);
    };
    const V elements = gathered<A>(element, kLanes);
    update(sums, [&](V sum, int row) {
      const auto value = [&](int i) { return f.value(first + row * length + i); };
      return sum + (kInOrder ? Simd<A, W>::load(value(0)) : gathered<A>(value, kLanes)) * elements;
    });
  };

  V low[kRows] = {}, high[kRows] = {};
  for (; e + kGroup + kRagged <= end; e += kGroup) {
    if (__builtin_expect(!f.template are_stored<kGroup>(e), 0)) break;
    add(low, e), add(high, e + W);
  }
  if constexpr (kRagged) {
    if (__builtin_expect(e + kGroup >= end && f.template are_stored<kGroup>(e), 1)) {
      decltype(V{} < V{}) lanes = {};
      JSR_UNROLL
      for (int i = 0; i < W; ++i) lanes[i] = i;
      const V before[] = {low[0], high[0]};
      add(low, e), add(high, e + W);
      low[0] = lanes < int32_t(end - e) ? low[0] : before[0];
      high[0] = lanes + W < int32_t(end - e) ? high[0] : before[1];
      e = end;
    }
  } else if constexpr (W == 4) {
    if (e + W <= end && __builtin_expect(f.template are_stored<W>(e), 1)) add(low, e), e += W;
  }
  A sums[kRows] = {};
  update(sums, [&](A, int row) { return total<A, W>(low[row] + high[row]); });
  for (; e < end; ++e) {
    const uint32_t col = f.indices[e];
    if (__builtin_expect(col >= f.cols, 0)) continue;
    update(sums, [&](A sum, int row) {
      return sum + Simd<A, 1>::load(f.value(e + row * length)) * Simd<A, 1>::load(f.b + col);
    });
  }
  JSR_UNROLL
  for (int row = 0; row < kRows; ++row) Simd<A, 1>::store(out + row, sums[row]);
}

template <Style kStyle, class A, class F, class Out>
__attribute__((noinline, flatten)) uint32_t dot_rows(const F& factors, Run run, Out* out) {
  const F f = factors;
  return for_each_set<kStyle>(f.indices, run, [&](auto rows, size_t begin, size_t end) {
    dot_set<rows(), kStyle == Style::kRagged, A>(f, begin, end, out);
    out += rows;
  });
}

// Writes a sum for each row, and returns where their entries end.
template <class A, class T, bool kInOrder, class Out>
JSR_FN uint32_t dot_run(const Factors<T, kInOrder>& f, Style style, Run run, Out* out) {
  return with_style<true, std::is_floating_point_v<T>>(
      style, [&](auto chosen) { return dot_rows<chosen(), A>(f, run, out); });
}

}  // namespace jsr::cpu::JSR_LEVEL
