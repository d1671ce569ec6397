// A step of a product of dense tiles.
#pragma once

#include "gpu/float_product.h"

namespace jsr::gpu {

template <class K, class Method, class Left, class Right>
JSR_FN void multiply_fragmentwise(Method, Left left, Right right, typename K::AllSums& sums) {
  JSR_UNROLL_DEPTH
  for (uint32_t depth = 0; depth < K::kDepth; depth += 16) {
    if (!has(Unit::kAny)) {
      multiply_by_lanes<K, typename Method::E>(left, right, depth, sums);
    } else {
      multiply_slice<K>(left, right, depth, sums, [](const auto& x, const auto& y, auto& own) {
        Method::multiply(x, y, own);
      });
    }
  }
}

template <class K, class Left, class Right>
JSR_FN void multiply_tiles(Left left, Right right, Arithmetic arithmetic,
                           typename K::AllSums& sums) {
  using T = typename K::T;
  if constexpr (kSame<T, float>) {
    multiply_floats<K>(left, right, arithmetic.algorithm, sums);
  } else {
    visit_method<T>(arithmetic, [&](auto method) {
      if constexpr (K::kInWarpgroups) {
        multiply_in_warpgroups<typename decltype(method)::E, K>(
            left, right, [](uint32_t, uint32_t, uint32_t) { return 0u; }, sums);
      } else {
        multiply_fragmentwise<K>(method, left, right, sums);
      }
    });
  }
}

template <class T, class S, bool kLeftByDepth, bool kRightByDepth>
struct DenseProduct : Tiling<S, Tile<T, S::kRows, S::kDepth, kLeftByDepth>,
                             Tile<T, S::kCols, S::kDepth, kRightByDepth>> {
  using K = DenseProduct;

  template <class Pipeline, class AllSums>
  static JSR_FN void multiply(const Pipeline&, uint32_t stage, uint32_t, Arithmetic arithmetic,
                              AllSums& sums) {
    multiply_tiles<K>(typename K::Left{stage}, typename K::Right{stage + K::kRightStart},
                      arithmetic, sums);
  }
};

}  // namespace jsr::gpu
