// Loads fragments from tiles, and multiplies them on whatever unit there is.
#pragma once

#include "gpu/tile.h"

namespace jsr::gpu {

// The fragment of a tile from {line, 0} + fixed. Its place p is the tile's place spread(p) from
// there, which may only move and set bits.
template <class Tile, class Spread, class T = typename Tile::T>
JSR_FN Fragment<T> load_fragment(Tile tile, uint32_t line, Place fixed, Spread spread) {
  const Place start = spread(Place{});
  const auto own = [&](Place p) {
    return Place{line + spread(p).line - start.line, spread(p).depth - start.depth};
  };
  if constexpr (kLoadsFragments<T, Tile::kByDepth>) {
    return load_whole_fragment<T, Tile::kByDepth>(
        [&](uint32_t l, uint32_t d) { return tile.at(own({l, d}), fixed + start); });
  } else {
    constexpr int kWords = kRun<T> * sizeof(T) / 4;
    Fragment<T> f = {};
    JSR_UNROLL
    for (uint32_t e = 0; e < kMaxFragment; e += kRun<T>) {
      if (e >= fragment_size()) continue;
      const auto run = bit_cast<Pack<uint32_t, kWords>>(tile.template run<kRun<T>>(
          own(fragment_place<T>(lane_id(), 0)), fixed + spread(fragment_place<T>(0, e))));
      JSR_UNROLL
      for (int w = 0; w < kWords; ++w) f.at[e / kRun<T> * kWords + w] = run.at[w];
    }
    return f;
  }
}

// The fragments for a wave's sums[i][...] and sums[...][j].
template <class K, class Tile>
JSR_FN auto load_left(Tile tile, uint32_t i, uint32_t depth) {
  return load_fragment(tile, K::top(), {K::kStride * i, depth}, [](Place p) { return p; });
}

template <class K, class Tile>
JSR_FN auto load_right(Tile tile, uint32_t j, uint32_t depth) {
  return load_fragment(tile, K::left(), {16 * j, depth},
                       [](Place p) { return right_place<typename Tile::T>(p); });
}

// Calls f(i, j) for each of a wave's Sums.
template <class K, class F>
JSR_FN void for_each_pair(F f) {
  JSR_UNROLL
  for (int i = 0; i < K::kDown; ++i) {
    JSR_UNROLL
    for (int j = 0; j < K::kAcross; ++j) f(i, j);
  }
}

// Multiplies 16 depths from `first`, with multiply(x, y, sums) for each pair of fragments.
template <class K, class Left, class Right, class F>
JSR_FN void multiply_slice(Left left, Right right, uint32_t first, typename K::AllSums& sums,
                           F multiply) {
  Fragment<typename K::T> x = {}, y[K::kAcross] = {};
  for_each_pair<K>([&](int i, int j) {
    if (j == 0) x = load_left<K>(left, i, first);
    if (i == 0) y[j] = load_right<K>(right, j, first);
    multiply(x, y[j], sums[i][j]);
  });
}

// Multiplies 16 depths from `first` without a matrix unit. Each lane computes the sums that
// it would have got from one.
template <class K, class E, class Left, class Right>
JSR_FN void multiply_by_lanes(Left left, Right right, uint32_t first, typename K::AllSums& sums) {
  using A = typename K::A;
  JSR_UNROLL_DEPTH
  for (uint32_t depth = 0; depth < 16; depth += 4) {
    // Most of these loads are the same, and the compiler makes each once.
    for_each_pair<K>([&](int i, int j) {
      JSR_UNROLL
      for (uint32_t e = 0; e < kMaxSums; ++e) {
        if (e >= sums_size()) continue;
        const Place own = sum_place(lane_id(), 0), step = sum_place(0, e);
        const auto x =
            left.template run<4>({K::top() + own.line, first}, {K::kStride * i + step.line, depth});
        const auto y = right.template run_among<kSumRun>({K::left() + own.depth, first},
                                                         {16 * j + step.depth, depth});
        JSR_UNROLL
        for (int k = 0; k < 4; ++k)
          sums[i][j].at[e] += widen<A>(bit_cast<E>(x.at[k])) * widen<A>(bit_cast<E>(y.at[k]));
      }
    });
  }
}

// A way to multiply fragments of E: with its own instruction, or widened to float32.
template <class Element, bool kWidens>
struct Method {
  using E = Element;

  template <class A>
  static JSR_FN void multiply(const Fragment<E>& x, const Fragment<E>& y, Sums<A>& sums) {
    if constexpr (kWidens) {
      const auto widened = [](const Fragment<E>& from) {
        Fragment<float> to = {};
        update(to.at, [&](uint32_t, int e) { return bit_cast<uint32_t>(element<A, E>(from, e)); });
        return to;
      };
      multiply_float32(widened(x), widened(y), sums);
    } else {
      multiply_fragments<E>(x, y, sums);
    }
  }
};

// Calls f(Method) for operands stored as T, which is int8_t or stands for both 16-bit types.
template <class T, class F>
JSR_FN void visit_method(Arithmetic arithmetic, F f) {
  if constexpr (kSame<T, int8_t>) {
    f(Method<int8_t, false>{});
  } else if (arithmetic.dtype == Dtype::kBF16) {
    if (has(Unit::kFloat32) && !has(Unit::kBFloat16)) return f(Method<BFloat16, true>{});
    f(Method<BFloat16, false>{});
  } else {
    // Subnormals are everyday numbers in float16, so only a call that asks for it may lose them.
    const bool would_flush = !has(Unit::kHalfSubnormals) && arithmetic.algorithm != Algorithm::kF16;
    if (has(Unit::kFloat32) && would_flush) return f(Method<Half, true>{});
    f(Method<Half, false>{});
  }
}

}  // namespace jsr::gpu
