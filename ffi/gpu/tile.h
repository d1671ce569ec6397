// Tiles of the factors in shared memory, and how a workgroup's waves divide their product.
#pragma once

#include "gpu/strip.h"

namespace jsr::gpu {

JSR_FN Place operator+(Place a, Place b) { return {a.line + b.line, a.depth + b.depth}; }

// kLines lines of a factor, by kDepth along the sum. Its stored rows are the lines or, with
// kByDepth, the depths. They are cut into panels of at most 128 bytes, whose 16-byte pieces are
// swizzled so that the same piece of eight rows covers all banks. Hopper's hardware knows this
// layout too.
template <class Stored, int kTileLines, int kTileDepth, bool kIsByDepth>
struct Tile {
  using T = Stored;
  static constexpr bool kByDepth = kIsByDepth;
  static constexpr uint32_t kLines = kTileLines, kDepth = kTileDepth;
  static constexpr uint32_t kRows = kByDepth ? kDepth : kLines, kCols = kByDepth ? kLines : kDepth;
  static constexpr uint32_t kBytes = kRows * kCols * sizeof(T);
  static constexpr uint32_t kRowBytes = kCols * sizeof(T) < 128 ? kCols * sizeof(T) : 128;
  static constexpr uint32_t kPanelCols = kRowBytes / sizeof(T), kPanels = kCols / kPanelCols;
  static constexpr uint32_t kPanelBytes = kRows * kRowBytes;

  uint32_t start;  // in shared memory, at a whole KiB

  static JSR_FN Place place(uint32_t row, uint32_t col) {
    return kByDepth ? Place{col, row} : Place{row, col};
  }

  static JSR_FN uint32_t offset(Place p) {
    const uint32_t row = kByDepth ? p.depth : p.line, col = kByDepth ? p.line : p.depth;
    const uint32_t plain =
        col / kPanelCols * kPanelBytes + row * kRowBytes + col % kPanelCols * sizeof(T);
    return plain ^ (plain / 8 & (kRowBytes - 16));
  }

  // The element at own + fixed, which have no bit in common. A constant `fixed` then costs one
  // instruction at most, and no register.
  JSR_FN T* at(Place own, Place fixed = {}) const {
    constexpr uint32_t kSwizzled = kRowBytes - 16;
    const uint32_t turned = (start + offset(own)) ^ (offset(fixed) & kSwizzled);
    return reinterpret_cast<T*>(static_cast<char*>(shared_memory()) + turned +
                                (offset(fixed) & ~kSwizzled));
  }

  // That element and the next in depth, kCount in all.
  template <int kCount>
  JSR_FN Pack<T, kCount> run(Place own, Place fixed) const {
    if constexpr (!kByDepth) return *reinterpret_cast<const Pack<T, kCount>*>(at(own, fixed));
    Pack<T, kCount> all = {};
    update(all.at, [&](T, int i) { return *at(own, fixed + Place{0, uint32_t(i)}); });
    return all;
  }

  // The run of four, written so that kGroup neighbouring lines share their loads.
  template <int kGroup>
  JSR_FN Pack<T, 4> run_among(Place own, Place fixed) const {
    if constexpr (!kByDepth) return run<4>(own, fixed);
    Pack<T, 4> all = {};
    update(all.at, [&](T, int i) {
      const Place first{fixed.line - fixed.line % kGroup, fixed.depth + i};
      const Pack<T, kGroup> group = *reinterpret_cast<const Pack<T, kGroup>*>(at(own, first));
      return group.at[fixed.line % kGroup];
    });
    return all;
  }

  static JSR_FN Corner corner(uint32_t item, uint32_t line, uint32_t depth) {
    return {item, kByDepth ? depth : line, kByDepth ? line : depth};
  }
};

struct NoTile {
  static constexpr bool kByDepth = false;
  static constexpr uint32_t kBytes = 0;
};

// A workgroup of kWaves computes kRows x kCols of the result, kDepth terms at a step. A compute
// unit should hold so many of them with a copy engine, and so many without. With none, the shape is
// not for that pipeline.
template <int kTileRows, int kTileCols, int kTileDepth, int kTileWaves, int kWith, int kWithout>
struct Shape {
  static constexpr int kRows = kTileRows, kCols = kTileCols, kDepth = kTileDepth;
  static constexpr int kWaves = kTileWaves, kEngineBlocks = kWith, kPlainBlocks = kWithout;
  // In the device code that is being compiled.
  static constexpr int kBlocks = kHasWarpgroups ? kEngineBlocks : kPlainBlocks;
  // Smaller waves lack the registers for its sums.
  static constexpr uint32_t kMinWaveSize = kRows * kCols / (kWaves * kMaxLaneSums);
};

// The waves that lie above each other when each one's part is as square as can be.
template <int kRows, int kCols, int kWaves>
constexpr int kSquareWaves = kRows >= kCols ? 2 * kSquareWaves<kRows / 2, kCols, kWaves / 2>
                                            : kSquareWaves<kRows, kCols / 2, kWaves / 2>;
template <int kRows, int kCols>
constexpr int kSquareWaves<kRows, kCols, 1> = 1;

// A wave stores its sums through shared memory, 16 rows by this many columns at a time.
constexpr int kChunkCols = 32, kChunkPitch = kChunkCols + 8;

template <uint32_t kBytes>
constexpr uint32_t kWholeKiB = (kBytes + 1023) / 1024 * 1024;

// A stage of the pipeline, and each wave's sums. A product adds to this
//   multiply(pipeline, stage, turn, arithmetic, sums), where `turn` counts the steps.
template <class S, class LeftTile, class RightTile, class MarksTile = NoTile>
struct Tiling : S {
  using Left = LeftTile;
  using Right = RightTile;
  using Marks = MarksTile;
  using T = typename Right::T;
  using A = std::conditional_t<kSame<T, int8_t>, int32_t, float>;

  static constexpr int kStackedWaves = S::kRows / 16 < S::kWaves ? S::kRows / 16 : S::kWaves;
  static constexpr bool kInWarpgroups =
      kHasWarpgroups &&
      (sizeof(T) == 2 || (sizeof(T) == 1 && !Left::kByDepth && !Right::kByDepth)) &&
      kStackedWaves % 4 == 0 && S::kCols * kStackedWaves / S::kWaves % 64 == 0;
  static constexpr int kWavesDown =
      kInWarpgroups ? kStackedWaves : kSquareWaves<S::kRows, S::kCols, S::kWaves>;
  static constexpr int kDown = S::kRows / 16 / kWavesDown;
  static constexpr int kAcross = S::kCols / 16 * kWavesDown / S::kWaves;
  using AllSums = Sums<A>[kDown][kAcross];

  // This wave's sums[i][j] start in row top() + kStride * i and column left() + 16 * j.
  static constexpr uint32_t kStride = 16 * kWavesDown;
  static JSR_FN uint32_t top() { return wave_id() % kWavesDown * 16; }
  static JSR_FN uint32_t left() {
    return wave_id() / kWavesDown % (S::kWaves / kWavesDown) * 16 * kAcross;
  }

  static constexpr uint32_t kRightStart = kWholeKiB<Left::kBytes>;
  static constexpr uint32_t kMarksStart = kRightStart + kWholeKiB<Right::kBytes>;
  static constexpr uint32_t kStageBytes = kMarksStart + kWholeKiB<Marks::kBytes>;
  static constexpr uint32_t kCopiedBytes = Left::kBytes + Right::kBytes + Marks::kBytes;
  static constexpr uint32_t kScratchBytes = kWholeKiB<S::kWaves * 16 * kChunkPitch * sizeof(A)>;
  static constexpr uint32_t kExtraBytes = 0;

  template <class F>
  static JSR_FN void for_each_tile(uint32_t stage, F f) {
    if constexpr (Left::kBytes > 0) f(Left{stage}, 0);
    f(Right{stage + kRightStart}, 1);
    if constexpr (Marks::kBytes > 0) f(Marks{stage + kMarksStart}, 2);
  }
};

// Where a step's tiles start: the left one, the right one and the marks.
struct Corners {
  Corner at[3];
};

// How to multiply. One kernel serves both 16-bit types.
struct Arithmetic {
  Dtype dtype;
  Algorithm algorithm;
};

}  // namespace jsr::gpu
