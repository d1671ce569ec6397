// Multiplies tiles of float32: exactly, or split into parts that a narrower matrix unit takes.
#pragma once

#include "gpu/fragments.h"

namespace jsr::gpu {

// Each rounds a fragment to its type, and leaves in it what the rounding lost.
struct BFloat16Parts {
  using Part = Fragment<BFloat16>;

  static JSR_FN Part take(Fragment<float>& x) {
    Part part = {};
    update(part.at, [&](uint32_t, int w) {
      return pack_bfloat16(bit_cast<float>(x.at[2 * w]), bit_cast<float>(x.at[2 * w + 1]));
    });
    update(x.at, [&](uint32_t bits, int e) {
      return bit_cast<uint32_t>(bit_cast<float>(bits) - element<float, BFloat16>(part, e));
    });
    return part;
  }

  static JSR_FN void multiply(const Part& x, const Part& y, Sums<float>& sums) {
    multiply_fragments<BFloat16>(x, y, sums);
  }
};

struct Tf32Parts {
  using Part = Fragment<float>;

  static JSR_FN Part take(Fragment<float>& x) {
    Part part = {};
    // The sum has no room for the last 13 bits. Unlike a mask, it keeps every NaN.
    update(part.at, [&](uint32_t, int e) {
      const float own = bit_cast<float>(x.at[e]);
      return bit_cast<uint32_t>((own * 0x1p13f + own) - own * 0x1p13f);
    });
    update(x.at, [&](uint32_t bits, int e) {
      return bit_cast<uint32_t>(bit_cast<float>(bits) - bit_cast<float>(part.at[e]));
    });
    return part;
  }

  static JSR_FN void multiply(const Part& x, const Part& y, Sums<float>& sums) {
    multiply_tf32(x, y, sums);
  }
};

// Splits each number into kParts, and multiplies parts p and q where p + q <= kCoarsest.
template <class Parts, int kParts, int kCoarsest>
struct Splitting {
  // The depths whose products meet in the matrix unit. It may truncate as it accumulates, which
  // would show in three parts, and in any long sum.
  template <class K>
  static constexpr uint32_t kSpan = kParts == 3 ? 16 : K::kDepth;

  // Adds a span, unless that gives this wave an Inf or a NaN. Those may come from the splitting:
  // the largest floats round up to Inf, and what that loses is NaN.
  template <class K, class Left, class Right>
  static JSR_FN bool add(Left left, Right right, uint32_t first, typename K::AllSums& sums) {
    typename K::AllSums own = {};
    JSR_UNROLL
    for (uint32_t depth = 0; depth < kSpan<K>; depth += 16) {
      typename Parts::Part x[K::kDown][kParts] = {}, y[K::kAcross][kParts] = {};
      const auto split = [](Fragment<float> whole, auto& parts) {
        update(parts, [&](auto, int) { return Parts::take(whole); });
      };
      for_each_pair<K>([&](int i, int j) {
        if (j == 0) split(load_left<K>(left, i, first + depth), x[i]);
        if (i == 0) split(load_right<K>(right, j, first + depth), y[j]);
      });
      JSR_UNROLL
      for (int pass = (kCoarsest + 1) * kParts - 1; pass >= 0; --pass) {  // the smallest first
        const int p = pass % kParts, q = pass / kParts - p;
        if (q >= 0 && q < kParts)
          for_each_pair<K>([&](int i, int j) { Parts::multiply(x[i][p], y[j][q], own[i][j]); });
      }
    }
    Sums<float> totals = own[0][0];
    for_each_pair<K>([&](int i, int j) {
      if (i + j) update(totals.at, [&](float total, int e) { return total + own[i][j].at[e]; });
    });
    float total = totals.at[0];
    JSR_UNROLL
    for (int e = 1; e < kMaxSums; ++e) total += totals.at[e];
    if (any_lane(total - total != 0)) return false;
    for_each_pair<K>([&](int i, int j) {
      update(sums[i][j].at, [&](float sum, int e) { return sum + own[i][j].at[e]; });
    });
    return true;
  }
};

// Calls f(Splitting), unless this architecture computes the algorithm in float32.
template <class F>
JSR_FN void visit_splitting(Algorithm algorithm, F f) {
  if (algorithm == Algorithm::kFull) return;
  if (has(Unit::kBFloat16) && has(Unit::kMultipass)) {
    if (algorithm == Algorithm::kBF16X3) return f(Splitting<BFloat16Parts, 2, 1>{});
    if (algorithm == Algorithm::kBF16X6) return f(Splitting<BFloat16Parts, 3, 2>{});
    if (algorithm == Algorithm::kBF16X9) return f(Splitting<BFloat16Parts, 3, 4>{});
  }
  if (has(Unit::kTf32)) {
    if (algorithm == Algorithm::kTf32) return f(Splitting<Tf32Parts, 1, 0>{});
    if (algorithm == Algorithm::kTf32X3) return f(Splitting<Tf32Parts, 2, 1>{});
  }
  if (has(Unit::kBFloat16) && algorithm == Algorithm::kBF16) f(Splitting<BFloat16Parts, 1, 0>{});
}

template <class K, class Left, class Right>
JSR_FN void multiply_floats(Left left, Right right, Algorithm algorithm,
                            typename K::AllSums& sums) {
  uint32_t depth = 0;
  visit_splitting(algorithm, [&](auto splitting) {
    using S = decltype(splitting);
    JSR_NO_UNROLL
    while (depth < K::kDepth && S::template add<K>(left, right, depth, sums))
      depth += S::template kSpan<K>;
  });
  // The rest is multiplied exactly.
  JSR_NO_UNROLL
  for (; depth < K::kDepth; depth += 16) {
    if (has(Unit::kFloat32)) {
      multiply_slice<K>(left, right, depth, sums, [](const auto& x, const auto& y, auto& own) {
        multiply_float32(x, y, own);
      });
    } else {
      multiply_by_lanes<K, float>(left, right, depth, sums);
    }
  }
}

}  // namespace jsr::gpu
