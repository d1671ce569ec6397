// The arguments of the block kernels, which serve BSR and Blocked-ELL.
#pragma once

#include "common/entries.h"

namespace jsr {

// How the values lie: `width` blocks side by side, in as many bands as it takes. See
// _plans/blocks.py.
struct BlockLayout {
  uint32_t rows, cols;  // of one block
  uint32_t width;
  bool transposed;  // each block is stored by columns

  JSR_ANYWHERE constexpr uint32_t step() const { return transposed ? rows : cols; }
  JSR_ANYWHERE constexpr uint32_t pitch() const { return width * step(); }
  JSR_FN uint32_t row_stride() const { return transposed ? 1 : pitch(); }
  JSR_FN uint32_t col_stride() const { return transposed ? pitch() : 1; }

  // Where a block's first element lies.
  JSR_FN uint32_t start(uint32_t block) const {
    const uint32_t slot = block % width;
    return (block - slot) * rows * cols + slot * step();
  }
};

// As SpmmArgs, but the walk is over the grid of blocks.
struct BlockSpmmArgs : SpmmArgs {
  BlockLayout block;
  bool in_tiles;  // The operands are padded for a GPU's tile kernel.
};

// As SddmmArgs, but the sample is of the grid of blocks.
struct BlockSddmmArgs : SddmmArgs {
  BlockLayout block;
};

}  // namespace jsr
