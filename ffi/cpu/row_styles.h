// The ways to go through a run of rows, and the choice among them from a sample.
#pragma once

#include "cpu/chunks.h"
#include "cpu/simd.h"

namespace jsr::cpu::JSR_LEVEL {

enum class Style {
  kPlain,
  // The ends of rows would be mispredicted. So each row ends with a whole group of entries, and
  // drops those that are not its own. That reads up to kOverrun entries past the run.
  kRagged,
  // Neighbouring rows have the same columns, as with several unknowns at each node of a mesh. Up to
  // three of them share their loads of b.
  kTwins,
};

constexpr uint32_t kOverrun = 8, kShortestTwin = 8;

// The style for a chunk of a walk that has so many rows.
JSR_FN Style style_of(const WalkItem& walk, uint32_t rows, const Chunk& chunk) {
  // A branch predictor learns a matrix of up to kLearnt rows from one product to the next.
  constexpr uint32_t kSample = 16, kLearnt = 1 << 13;
  if (rows <= 4 * kSample) return Style::kPlain;
  const uint32_t first = min(chunk.rows.begin, rows - kSample - 1);
  uint32_t changes = 0, twins = 0;
  for (uint32_t row = first; row < first + kSample; ++row) {
    const Range own = walk.entries(row), next = walk.entries(row + 1);
    const uint32_t length = own.end - own.begin;
    const bool alike = length == next.end - next.begin;
    changes += !alike;
    if (alike & (length >= kShortestTwin)) {
      twins += walk.indices[own.begin] == walk.indices[next.begin] &&
               walk.indices[own.end - 1] == walk.indices[next.end - 1];
    }
  }
  if (twins > kSample / 3) return Style::kTwins;
  const bool is_ragged = rows > kLearnt && changes > kSample / 4;
  return is_ragged && chunk.entries.end + kOverrun <= walk.nse ? Style::kRagged : Style::kPlain;
}

// Whether the `length` indices from `first` on are followed by the same again.
JSR_FN bool repeats(const uint32_t* first, size_t length) {
  using V = Vec<uint32_t, (kVectorBytes > 16 ? kShortestTwin : 4)>;
  constexpr size_t W = sizeof(V) / 4;
  const auto differences = [&](size_t i) {
    return read<V>(first + i) ^ read<V>(first + length + i);
  };
  V any = differences(length - W);
  for (size_t i = 0; i + W < length; i += W) any |= differences(i);
  return is_zero(any);
}

template <int kCount>
using Int = std::integral_constant<int, kCount>;

// Calls visit(Int<count>, begin, end) with the entries of a row, which stands for `count` rows that
// have the same columns. Returns where the entries end.
template <Style kStyle, class F>
JSR_FN uint32_t for_each_set(const uint32_t* indices, Run run, F visit) {
  if constexpr (kStyle != Style::kTwins) {
    return for_each_row(run, [&](size_t begin, size_t end) { visit(Int<1>{}, begin, end); });
  } else {
    size_t next = run.entries.begin;
    for (size_t row = 0; row < run.rows;) {
      const size_t begin = next, end = run.end_of(row++, begin), length = end - begin;
      const auto takes_next = [&] {
        const bool is_twin = row < run.rows && run.end_of(row, next) == next + length &&
                             repeats(indices + next - length, length);
        if (is_twin) ++row, next += length;
        return is_twin;
      };
      next = end;
      if (length < kShortestTwin || !takes_next()) {
        visit(Int<1>{}, begin, end);
      } else if (!takes_next()) {
        visit(Int<2>{}, begin, end);
      } else {
        visit(Int<3>{}, begin, end);
      }
    }
    return next;
  }
}

// Returns use(style), with the style as a constant. One that the caller has no loop for is plain.
template <bool kHasRagged, bool kHasTwins, class F>
JSR_FN uint32_t with_style(Style style, F use) {
  if constexpr (kHasRagged) {
    if (style == Style::kRagged) return use(std::integral_constant<Style, Style::kRagged>{});
  }
  if constexpr (kHasTwins) {
    if (style == Style::kTwins) return use(std::integral_constant<Style, Style::kTwins>{});
  }
  return use(std::integral_constant<Style, Style::kPlain>{});
}

}  // namespace jsr::cpu::JSR_LEVEL
