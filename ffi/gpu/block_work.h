// The tiles of the block products, for gpu/tile_kernel.h.
#pragma once

#include "gpu/divider.h"
#include "gpu/tile.h"
// The arch layer comes first.
#include "common/blocks.h"

namespace jsr::gpu {

// Blocks in the matrix of values, and how tiles divide them.
struct TiledBlock : BlockLayout {
  Divider slots, down, across;

  void cut(uint32_t tile_rows, uint32_t tile_cols) {
    slots = Divider(width), down = Divider(rows / tile_rows), across = Divider(cols / tile_cols);
  }

  JSR_FN Coordinates corner(uint32_t position) const {
    const auto [band, slot] = slots(position);
    return {band * (transposed ? cols : rows), slot * step()};
  }
};

// A tile lies in one row of blocks, and each step in one block. The longest rows come first.
struct BlockSpmmWork {
  static constexpr const char* kName = "block SpMM";
  Walk walk;
  TiledBlock block;
  Operand values, b;

  template <class K>
  void fit() {
    block.cut(K::kRows, K::kDepth);
  }

  template <class K>
  class Job {
   public:
    Place first;
    uint32_t steps;

    JSR_FN Job(const BlockSpmmWork& w, const Batch& batch, uint32_t item, uint32_t down,
               uint32_t across)
        : walk_(w.walk, batch, item),
          values_item_(batch.index(w.values, item)),
          b_item_(batch.index(w.b, item)) {
      const auto [rank, inner] = w.block.down(down);
      // Rows of about one length keep their order, so this guess saves a round trip to memory.
      Range blocks = walk_.entries(rank);
      const uint32_t band = min(walk_.schedule[kClasses + 1 + rank], w.walk.rows - 1);
      if (band != rank) blocks = walk_.entries(band);
      // Each earlier row is more than half as long. The bound keeps the work small on a corrupt
      // plan.
      const uint32_t count = min(blocks.end - blocks.begin, 2 * (walk_.nse / (rank + 1)) + 4);
      begin_ = blocks.begin;
      inner_ = inner * K::kRows;
      first = {band * w.block.rows + inner_, across * K::kCols};
      steps = count * (w.block.cols / K::kDepth);
    }

    // Each lane looks up one of the next steps.
    JSR_FN Corners corners(const BlockSpmmWork& w, uint32_t begin, uint32_t step) {
      const uint32_t lane = step % wave_size();
      if (step - lane != known_) look_up(w, min(begin + step - lane + lane_id(), steps - 1));
      known_ = step - lane;
      return {{{values_item_, shuffle(row_, lane), shuffle(col_, lane)},
               K::Right::corner(b_item_, first.depth, shuffle(depth_, lane))}};
    }

   private:
    JSR_FN void look_up(const BlockSpmmWork& w, uint32_t step) {
      const auto [block, slice] = w.block.across(step);
      const uint32_t e = begin_ + block, k = slice * K::kDepth, block_col = walk_.indices[e];
      const Coordinates start = w.block.corner(walk_.position(e));
      const Corner inside = K::Left::corner(0, inner_, k);
      const bool stored = block_col < w.walk.cols;
      row_ = stored ? start.row + inside.row : Corner::kNowhere;
      col_ = start.col + inside.col;
      depth_ = stored ? block_col * w.block.cols + k : Corner::kNowhere;
    }

    WalkItem walk_;
    uint32_t values_item_, b_item_, begin_, inner_;
    uint32_t known_ = UINT32_MAX, row_ = 0, col_ = 0, depth_ = 0;
  };
};

// A tile is part of one block, and lies in the matrix of values. Tiles run down the blocks.
struct BlockSddmmWork {
  static constexpr const char* kName = "block SDDMM";
  Sample sample;
  TiledBlock block;
  Operand x, y;
  uint32_t n;

  template <class K>
  void fit() {
    block.cut(K::kRows, K::kCols);
  }

  template <class K>
  class Job {
   public:
    Place first;
    uint32_t steps;

    JSR_FN Job(const BlockSddmmWork& w, const Batch& batch, uint32_t item, uint32_t down,
               uint32_t) {
      const auto along = w.block.across(down), block = w.block.down(along.quotient);
      const uint32_t e = block.quotient, top = block.rest * K::kRows, left = along.rest * K::kCols;
      const SampleItem blocks(w.sample, batch, item);
      const Coordinates at = blocks.at(e), start = w.block.corner(blocks.position(e));
      first = {start.row + top, start.col + left};
      steps = at.row < w.sample.rows && at.col < w.sample.cols ? (w.n - 1) / K::kDepth + 1 : 0;
      x_ = {batch.index(w.x, item), at.row * w.block.rows + top, 0};
      y_ = {batch.index(w.y, item), at.col * w.block.cols + left, 0};
    }

    JSR_FN Corners corners(const BlockSddmmWork&, uint32_t begin, uint32_t step) const {
      const uint32_t depth = (begin + step) * K::kDepth;
      return {{{x_.item, x_.row, depth}, {y_.item, y_.row, depth}}};
    }

   private:
    Corner x_, y_;
  };
};

}  // namespace jsr::gpu
