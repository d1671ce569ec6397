// The tiles of block SpMM. Larger ones read less from the L2 cache, which is the limit.
#include "gpu/block_tiles.h"

namespace jsr::gpu {
namespace {

template <class T, bool kLeftByDepth, bool kRightByDepth>
struct Options {
  const BlockLayout& block;

  template <int kRows, int kCols, int kDepth, int kWaves, int kEngineBlocks, int kPlainBlocks>
  auto tile(double engine_step, double plain_step) const {
    using S = Shape<kRows, kCols, kDepth, kWaves, kEngineBlocks, kPlainBlocks>;
    return Option<DenseProduct<T, S, kLeftByDepth, kRightByDepth>>{
        engine_step, plain_step, block.rows % kRows == 0 && block.cols % kDepth == 0};
  }

  // Shallower tiles of a transposed b would have rows too short to load well.
  template <class... Others>
  void choose_deep_or(const Tiles<BlockSpmmWork>& tiles, Others... others) const {
    tiles.choose(others..., tile<64, 64, 64, 4, 3, 3>(0.28, 0.38),
                 tile<64, 128, 64, 8, 2, 0>(0.34, 0), tile<64, 128, 64, 4, 0, 3>(0, 0.55),
                 tile<128, 128, 64, 4, 0, 2>(0, 0.85), tile<128, 256, 64, 8, 1, 0>(0.7, 0));
  }

  void run(const Tiles<BlockSpmmWork>& tiles) const {
    if constexpr (kSame<T, float>) {
      tiles.choose(tile<16, 128, 16, 4, 4, 1>(0.3, 0.45), tile<32, 128, 32, 4, 2, 1>(0.85, 1.3),
                   tile<64, 128, 64, 8, 1, 1>(3.2, 4.8));
    } else if constexpr (kSame<T, int8_t>) {
      tiles.choose(tile<16, 128, 16, 4, 4, 1>(0.2, 0.3), tile<32, 128, 32, 4, 4, 1>(0.22, 0.33),
                   tile<64, 128, 64, 4, 2, 1>(0.27, 0.4));
    } else if constexpr (kRightByDepth) {
      choose_deep_or(tiles, tile<16, 64, 16, 4, 6, 6>(0.07, 0.065),
                     tile<16, 128, 16, 4, 6, 6>(0.083, 0.087), tile<16, 256, 16, 4, 4, 0>(0.144, 0),
                     tile<32, 64, 32, 4, 4, 4>(0.13, 0.14), tile<32, 128, 32, 4, 4, 4>(0.17, 0.21),
                     tile<32, 256, 32, 4, 2, 0>(0.29, 0), tile<64, 256, 64, 8, 1, 0>(0.63, 0));
    } else {
      choose_deep_or(tiles);
    }
  }
};

template <class T, bool kRightByDepth>
void run(Stream stream, const BlockSpmmArgs& a) {
  require_layout(a.b_transposed != kRightByDepth);
  if (a.block.transposed) return Options<T, true, kRightByDepth>{a.block}.run(tiles_of(stream, a));
  Options<T, false, kRightByDepth>{a.block}.run(tiles_of(stream, a));
}

void multiply(Stream stream, const BlockSpmmArgs& a) {
  if (!a.in_tiles) return launch_block_rows(stream, a);
  if (a.b.dtype == Dtype::kF32) return run<float, true>(stream, a);
  if (a.b.dtype == Dtype::kI8) return run<int8_t, false>(stream, a);
  require_layout(byte_size(a.b.dtype) == 2);
  a.b_transposed ? run<uint16_t, false>(stream, a) : run<uint16_t, true>(stream, a);
}

}  // namespace

void launch(Stream stream, const BlockSpmmArgs& a) {
  multiply(stream, a);
  recompute_long_block_rows(stream, a);
}

}  // namespace jsr::gpu
