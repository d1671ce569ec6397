// A step of a product whose left factor is 2:4. See common/pruned.h for the marks.
#pragma once

#include "gpu/dense_product.h"

namespace jsr::gpu {

// A group of four, from the two that it keeps and the low four bits of `marks`.
template <class T>
JSR_FN Pack<T, 4> expand_group(Pack<T, 2> kept, uint32_t marks) {
  using Bits = std::make_unsigned_t<T>;
  using Group = std::conditional_t<sizeof(T) == 1, uint32_t, uint64_t>;
  return bit_cast<Pack<T, 4>>(Group{Bits(kept.at[0])} << marks % 4 * 8 * sizeof(T) |
                              Group{Bits(kept.at[1])} << marks / 4 % 4 * 8 * sizeof(T));
}

// The kept values and their marks, read like a dense tile, a group at a time. That is how a unit
// with no sparse instruction gets them.
template <class Kept, class Marks>
struct Expanded {
  using T = typename Kept::T;
  static constexpr bool kByDepth = false;
  Kept kept;
  Marks marks;

  template <int kCount>
  JSR_FN Pack<T, kCount> run(Place own, Place fixed) const {
    static_assert(kCount == 4);
    const uint32_t word = *marks.at({own.line, own.depth / 16}, {fixed.line, fixed.depth / 16});
    return expand_group(
        kept.template run<2>({own.line, own.depth / 2}, {fixed.line, fixed.depth / 2}),
        word >> (own.depth + fixed.depth) % 16);
  }
};

// The pruned axis is the depth, as the sparse matrix units want it.
template <class T, class S, bool kRightByDepth>
struct PrunedProduct : Tiling<S, Tile<T, S::kRows, S::kDepth / 2, false>,
                              Tile<T, S::kCols, S::kDepth, kRightByDepth>,
                              Tile<uint16_t, S::kRows, S::kDepth / 16, true>> {
  using K = PrunedProduct;

  static JSR_FN void find(Corners& corners, uint32_t row, uint32_t depth) {
    corners.at[0].row = corners.at[2].col = row;
    corners.at[0].col = depth / 2;
    corners.at[2].row = depth / 16;
  }

  template <class Pipeline, class AllSums>
  static JSR_FN void multiply(const Pipeline&, uint32_t stage, uint32_t, Arithmetic arithmetic,
                              AllSums& sums) {
    const Expanded<typename K::Left, typename K::Marks> left{{stage}, {stage + K::kMarksStart}};
    const typename K::Right right{stage + K::kRightStart};
    const auto marks = [&](uint32_t i, uint32_t own_depth, uint32_t depth) {
      const uint32_t all = load_marks<T>([&](Place own, Place fixed) -> uint32_t {
        return *left.marks.at(own + Place{K::top(), own_depth / 16},
                              fixed + Place{K::kStride * i, depth / 16});
      });
      // Past the matrix's edge they read as zero, which the instructions do not allow.
      return all | (~all >> 1 & 0x44444444);
    };
    visit_method<T>(arithmetic, [&](auto method) {
      using E = typename decltype(method)::E;
      if constexpr (K::kInWarpgroups) {
        multiply_in_warpgroups<E, K>(left.kept, right, marks, sums);
      } else if (has(Unit::kPruned)) {
        JSR_UNROLL_DEPTH
        for (uint32_t depth = 0; depth < K::kDepth; depth += 32) {
          Fragment<T> x = {}, y[K::kAcross][2] = {};
          uint32_t own = 0;
          for_each_pair<K>([&](int i, int j) {
            if (j == 0) x = load_left<K>(left.kept, i, depth / 2);
            if (j == 0) own = marks(i, 0, depth);
            if (i == 0) {
              update(y[j], [&](auto, int half) {
                return load_fragment(right, K::left(), {16u * j, depth},
                                     [&](Place p) { return pruned_place<T>(half, p); });
              });
            }
            multiply_pruned<E>(x, own, y[j][0], y[j][1], sums[i][j]);
          });
        }
      } else if constexpr (!kLoadsFragments<T, false>) {
        multiply_fragmentwise<K>(method, left, right, sums);
      }
    });
  }
};

// The pruned axis runs down the result. The waves expand the left tile in shared memory, into each
// of two buffers in turn, and multiply that.
template <class T, class S, bool kRightByDepth>
struct TransposedPrunedProduct
    : Tiling<S, Tile<T, S::kRows / 2, S::kDepth, true>, Tile<T, S::kCols, S::kDepth, kRightByDepth>,
             Tile<uint16_t, S::kRows / 16, S::kDepth, false>> {
  using K = TransposedPrunedProduct;
  using Dense = Tile<T, S::kRows, S::kDepth, true>;
  static constexpr uint32_t kExtraBytes = 2 * Dense::kBytes;

  static JSR_FN void find(Corners& corners, uint32_t row, uint32_t depth) {
    corners.at[0].row = corners.at[2].col = depth;
    corners.at[0].col = row / 2;
    corners.at[2].row = row / 16;
  }

  template <class Pipeline, class AllSums>
  static JSR_FN void multiply(const Pipeline& pipeline, uint32_t stage, uint32_t turn,
                              Arithmetic arithmetic, AllSums& sums) {
    const typename K::Left kept{stage};
    const typename K::Marks marks{stage + K::kMarksStart};
    const Dense dense{pipeline.extra() + turn % 2 * Dense::kBytes};
    // A lane takes a word of marks at a time: 16 rows at one depth. Waves lie down the rows as
    // they do in the product, and the others take further depths.
    constexpr uint32_t kWords = S::kRows / 16, kDeepWaves = S::kWaves / kWords;
    constexpr uint32_t kCount = S::kDepth / 32 / kDeepWaves;
    static_assert(S::kWaves % kWords == 0 && kCount % 2 == 0 && S::kWaves <= 8);
    const uint32_t w = wave_id() % kWords;
    const uint32_t depth = wave_id() / kWords % kDeepWaves * 32 * kCount + lane_id();
    // The loads come first, as the compiler cannot move them past the stores.
    Pack<Pack<T, 2>, 4> pairs[kCount] = {};
    uint32_t words[kCount] = {};
    JSR_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) {
      if (32 * i % wave_size()) continue;
      pairs[i] = *reinterpret_cast<decltype(&pairs[0])>(kept.at({8 * w, depth}, {0, 32 * i}));
      words[i] = *marks.at({w, depth}, {0, 32 * i});
    }
    constexpr uint32_t kGroups = 4 / sizeof(T);
    JSR_UNROLL
    for (uint32_t i = 0; i < kCount; ++i) {
      JSR_UNROLL
      for (uint32_t g = 0; g < 4 && 32 * i % wave_size() == 0; g += kGroups) {
        Pack<Pack<T, 4>, kGroups> piece = {};
        update(piece.at, [&](auto, int h) {
          return expand_group(pairs[i].at[g + h], words[i] >> 4 * (g + h));
        });
        *reinterpret_cast<decltype(piece)*>(dense.at({16 * w, depth}, {4 * g, 32 * i})) = piece;
      }
    }
    pipeline.publish();
    multiply_tiles<K>(dense, typename K::Right{stage + K::kRightStart}, arithmetic, sums);
  }
};

}  // namespace jsr::gpu
