// The tiles of unstructured SpMM on the matrix units.
#include "gpu/entry_work.h"

namespace jsr::gpu {
namespace {

template <bool kRightByDepth>
struct Options {
  const Tiles<EntryWork>& tiles;

  template <int kRows, int kCols, int kDepth, int kWaves, int kEngineBlocks, int kPlainBlocks,
            int kStretch>
  auto tile(double engine_step, double plain_step, bool allowed = true) const {
    using S = Shape<kRows, kCols, kDepth, kWaves, kEngineBlocks, kPlainBlocks>;
    return Option<EntryProduct<S, kStretch, kRightByDepth>>{engine_step, plain_step, allowed};
  }

  void run() const {
    tiles.choose(tile<64, 128, 128, 8, 1, 0, 1024>(0.5, 0),
                 tile<64, 256, 64, 8, 1, 0, 512>(0.42, 0, tiles.depth <= 512),
                 tile<32, 256, 64, 4, 0, 2, 512>(0, 0.6));
  }
};

}  // namespace

void launch(Stream stream, const EntryTilesArgs& a) {
  require_layout(byte_size(a.b.dtype) == 2);
  const Tiles<EntryWork> tiles = tiles_of(stream, a);
  a.b_transposed ? Options<false>{tiles}.run() : Options<true>{tiles}.run();
}

}  // namespace jsr::gpu
