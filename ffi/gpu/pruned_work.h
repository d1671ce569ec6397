// The tiles of 2:4 SpMM, for gpu/tile_kernel.h. They are those of a dense product.
#pragma once

#include "gpu/pruned_product.h"
#include "gpu/tile_launch.h"
// The arch layer comes first.
#include "common/pruned.h"

namespace jsr::gpu {

struct PrunedWork {
  static constexpr const char* kName = "2:4 SpMM";
  Operand values, b, marks;
  uint32_t depth;

  template <class K>
  void fit() {}

  template <class K>
  class Job {
   public:
    Place first;
    uint32_t steps;

    JSR_FN Job(const PrunedWork& w, const Batch& batch, uint32_t item, uint32_t down,
               uint32_t across)
        : first{down * K::kRows, across * K::kCols},
          steps((w.depth - 1) / K::kDepth + 1),
          items_{batch.index(w.values, item), batch.index(w.b, item), batch.index(w.marks, item)} {}

    JSR_FN Corners corners(const PrunedWork&, uint32_t begin, uint32_t step) const {
      const uint32_t depth = (begin + step) * K::kDepth;
      Corners all{
          {{items_[0], 0, 0}, K::Right::corner(items_[1], first.depth, depth), {items_[2], 0, 0}}};
      K::find(all, first.line, depth);
      return all;
    }

   private:
    uint32_t items_[3];
  };
};

inline Tiles<PrunedWork> tiles_of(Stream stream, const PrunedSpmmArgs& a) {
  auto tiles =
      spmm_tiles(stream, a, PrunedWork{a.values, a.b, a.marks, a.k}, a.width() / 2, a.m, a.k);
  tiles.matrices[2] = stack_of(a.batch, a.marks, a.stored_rows());
  return tiles;
}

// Launches the product with one 16-bit vector without tiles, unless they are faster.
bool multiply_vector(const Tiles<PrunedWork>& tiles);

}  // namespace jsr::gpu
