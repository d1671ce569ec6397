// The tiles of block SDDMM: the largest squares that divide the blocks.
#include "gpu/block_tiles.h"

namespace jsr::gpu {
namespace {

template <class T, int kSide, int kDepth, int kWaves, int kBlocks>
bool tries(Stream stream, const BlockSddmmArgs& a) {
  if (a.block.rows % kSide || a.block.cols % kSide) return false;
  Tiles<BlockSddmmWork> tiles = tiles_of(stream, a);
  tiles.rows = a.out.item_size / kSide;
  tiles.cols = kSide;
  tiles.run<DenseProduct<T, Shape<kSide, kSide, kDepth, kWaves, kBlocks, 1>, false, false>>();
  return true;
}

}  // namespace

void launch(Stream stream, const BlockSddmmArgs& a) {
  if (a.x.dtype == Dtype::kF32) {
    require_layout(tries<float, 64, 32, 4, 2>(stream, a) || tries<float, 32, 32, 1, 4>(stream, a) ||
                   tries<float, 16, 32, 1, 8>(stream, a));
  } else if (a.x.dtype == Dtype::kI8) {
    require_layout(tries<int8_t, 64, 128, 4, 3>(stream, a) ||
                   tries<int8_t, 16, 128, 1, 8>(stream, a));
  } else {
    require_layout(byte_size(a.x.dtype) == 2 && (tries<uint16_t, 128, 64, 8, 1>(stream, a) ||
                                                 tries<uint16_t, 64, 64, 4, 3>(stream, a) ||
                                                 tries<uint16_t, 32, 64, 1, 6>(stream, a) ||
                                                 tries<uint16_t, 16, 128, 1, 8>(stream, a)));
  }
}

}  // namespace jsr::gpu
