// Describes the block products as tiles.
#pragma once

#include "gpu/block_work.h"
#include "gpu/dense_product.h"
#include "gpu/tile_launch.h"

namespace jsr::gpu {

// For blocks and types that no tile has.
void launch_block_rows(Stream stream, const BlockSpmmArgs& args);

// Follows either kernel, and launches nothing if no row can be long.
void recompute_long_block_rows(Stream stream, const BlockSpmmArgs& args);

inline Tiles<BlockSpmmWork> tiles_of(Stream stream, const BlockSpmmArgs& a) {
  return spmm_tiles(stream, a, BlockSpmmWork{a.walk, {a.block}, a.values, a.b}, a.block.pitch(),
                    uint64_t{a.walk.rows} * a.block.rows,
                    uint64_t{a.walk.nse} * a.block.cols / a.walk.rows);
}

// The launch must still set `rows` and `cols` by its shape of tile.
inline Tiles<BlockSddmmWork> tiles_of(Stream stream, const BlockSddmmArgs& a) {
  require_algorithm(a.precision);
  const uint32_t pitch = a.block.pitch(), rows = a.out.item_size / pitch;
  const Dense out{a.out, pitch, 1};
  require_layout(!a.y_transposed && packs(out, pitch, 8));
  return {stream,
          {a.sample, {a.block}, a.x, a.y, a.n},
          {stack_of(a.batch, a.x, a.n), stack_of(a.batch, a.y, a.n)},
          a.batch,
          {out, {}, rows, pitch, false, a.sums, a.status},
          {a.x.dtype, a.precision.algorithm}};
}

}  // namespace jsr::gpu
