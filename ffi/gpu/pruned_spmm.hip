// The tiles of 2:4 SpMM. Most are deep, so that the rows of kept values are 128 bytes or more.
#include "gpu/pruned_work.h"

namespace jsr::gpu {
namespace {

template <template <class, class, bool> class Product, class T, bool kRightByDepth>
struct Options {
  template <int kRows, int kCols, int kDepth, int kWaves, int kEngineBlocks, int kPlainBlocks>
  static auto tile(double engine_step, double plain_step) {
    using S = Shape<kRows, kCols, kDepth, kWaves, kEngineBlocks, kPlainBlocks>;
    return Option<Product<T, S, kRightByDepth>>{engine_step, plain_step};
  }

  static void along(const Tiles<PrunedWork>& tiles) {
    if constexpr (kSame<T, int8_t>) {
      tiles.choose(tile<64, 16, 256, 4, 2, 1>(0.25, 0.38), tile<64, 64, 256, 4, 2, 1>(0.42, 0.63),
                   tile<64, 128, 256, 4, 2, 1>(0.45, 0.68), tile<128, 256, 128, 8, 1, 0>(0.7, 0));
    } else {
      // A step takes longer where half of its columns are missing.
      const bool is_narrow = tiles.cols <= 32;
      tiles.choose(tile<64, 16, 256, 4, 2, 3>(0.43, 0.72), tile<64, 32, 256, 4, 2, 2>(0.45, 0.9),
                   tile<64, 64, 128, 4, 2, 3>(0.24, 0.58),
                   tile<64, 64, 256, 4, 1, 0>(is_narrow ? 0.6 : 0.42, 0),
                   tile<64, 128, 128, 4, 2, 0>(0.38, 0), tile<64, 256, 64, 8, 1, 0>(0.37, 0),
                   tile<128, 64, 128, 4, 0, 2>(0, 0.85), tile<128, 128, 64, 4, 0, 2>(0, 0.75),
                   tile<128, 128, 128, 8, 1, 0>(0.55, 0), tile<256, 128, 128, 8, 1, 0>(0.93, 0));
    }
  }

  static void across(const Tiles<PrunedWork>& tiles) {
    if constexpr (kSame<T, int8_t>) {
      tiles.choose(tile<128, 16, 64, 8, 2, 1>(0.5, 0.75), tile<128, 128, 64, 8, 1, 1>(1.5, 2.3));
    } else {
      tiles.choose(tile<128, 16, 64, 8, 2, 1>(0.5, 0.75), tile<64, 64, 128, 4, 2, 1>(0.56, 0.75),
                   tile<64, 128, 128, 8, 1, 0>(0.87, 0), tile<64, 256, 128, 8, 1, 0>(1.15, 0),
                   tile<128, 256, 64, 8, 1, 0>(0.9, 0));
    }
  }
};

template <class T, bool kRightByDepth>
void run(Stream stream, const PrunedSpmmArgs& a) {
  require_layout(a.b_transposed != kRightByDepth);
  if (a.transposed)
    return Options<TransposedPrunedProduct, T, kRightByDepth>::across(tiles_of(stream, a));
  Options<PrunedProduct, T, kRightByDepth>::along(tiles_of(stream, a));
}

}  // namespace

void launch(Stream stream, const PrunedSpmmArgs& a) {
  if (a.b.dtype == Dtype::kI8) return run<int8_t, false>(stream, a);
  require_layout(byte_size(a.b.dtype) == 2);
  // With one column, the checks of the layout hold only if b and the result are transposed.
  if (a.n == 1 && !a.transposed && multiply_vector(tiles_of(stream, a))) return;
  a.b_transposed ? run<uint16_t, false>(stream, a) : run<uint16_t, true>(stream, a);
}

}  // namespace jsr::gpu
