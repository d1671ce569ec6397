// The kernel behind all products on the matrix units. A workgroup streams tiles of both factors
// through shared memory into one tile of the result. Grid x strides over the tiles, z the batch.
//
// K is the product of a step. Work says which steps make up a tile:
//   fit<K>()                                    prepares it on the host
//   Job<K>(work, batch, item, down, across)     sets `first`, a place in the product, and `steps`
//   job.corners(work, begin, step)              of step begin + step; whole waves ask, in order
// A Work may instead have a compute_tiles of its own.
#pragma once

#include <algorithm>

#include "gpu/divider.h"
#include "gpu/tile_store.h"

namespace jsr::gpu {

// Tiles run row by row through one group of columns after the other, so that the part of b in use
// stays in cache. The last group may be narrower.
struct TileOrder {
  static constexpr uint32_t kGroupCols = 1024;
  Divider group, width, last_width;
  uint32_t last;

  TileOrder(uint32_t down, uint32_t across, uint32_t tile_cols) {
    const uint32_t most = std::min(across, kGroupCols / tile_cols);
    last = (across - 1) / most;
    group = Divider(down * most), width = Divider(most), last_width = Divider(across - last * most);
  }

  JSR_FN Place operator[](uint32_t tile) const {
    const auto [index, own] = group(tile);
    const auto [down, across] = index == last ? last_width(own) : width(own);
    return {down, index * width.divisor() + across};
  }
};

template <class Work>
struct TileLaunch {
  Source sources[3];
  Work work;
  TileOrder order;
  // Each tile's steps are cut into so many parts, whose sums go below each other in the result.
  Divider parts;
  uint32_t units, stages;
  Arithmetic arithmetic;
  Batch batch;
  Result result;
};

// Stores a tile's sums, or NaN in its share of the result if `status` is not the expected word.
template <class K, class Work>
JSR_FN void finish_tile(const TileLaunch<Work>& all, uint32_t scratch, uint32_t item, uint32_t unit,
                        Place first, uint32_t part, uint32_t status,
                        const typename K::AllSums& sums) {
  if (__builtin_expect(status == reread(all).result.status.expected, 1)) {
    store_tile<K>([&]() -> const Result& { return reread(all).result; }, scratch, item, first, part,
                  sums);
  } else {
    const uint64_t threads = K::kWaves * wave_size();
    fill_nan(reread(all).result.out, item, unit * threads + thread_id(),
             reread(all).units * threads);
  }
}

template <class K, class Work>
JSR_FN void compute_tiles(const TileLaunch<Work>& all) {
  run_pipeline<K>(all.stages, all.sources, [&](auto pipeline) {
    uint32_t turn = 0;
    for (uint32_t next = block_id().z; next < reread(all).batch.count; next += grid_size().z) {
      for (uint32_t unit = block_id().x; unit < reread(all).units; unit += grid_size().x) {
        const TileLaunch<Work>& launch = reread(all);
        const uint32_t item = per_lane(next), part = launch.parts(unit).rest;
        const Place tile = launch.order[launch.parts(unit).quotient];
        typename Work::template Job<K> job(launch.work, launch.batch, item, tile.line, tile.depth);
        const uint32_t each = launch.parts(job.steps + launch.parts.divisor() - 1).quotient;
        const uint32_t begin = min(part * each, job.steps);

        // It is tested only when the tile is stored, so nothing waits for this load.
        const uint32_t status = launch.result.status.load(launch.batch, item);
        typename K::AllSums sums = {};
        pipeline.stream([&](int i) -> const Source& { return reread(all).sources[i]; },
                        min(each, job.steps - begin),
                        [&](uint32_t step) { return job.corners(reread(all).work, begin, step); },
                        [&](uint32_t stage) {
                          K::multiply(pipeline, stage, turn++, reread(all).arithmetic, sums);
                        });
        if constexpr (decltype(pipeline)::kMultiplies) {
          finish_tile<K>(all, pipeline.scratch(), item, unit, job.first, part, status, sums);
        }
      }
    }
  });
}

template <class K, class Work>
JSR_TILE_KERNEL(K::kWaves, (K::kBlocks ? K::kBlocks : 1))
void tile_kernel(JSR_ARGS(TileLaunch<Work>) all) {
  if constexpr (K::kBlocks > 0) {
    if (wave_size() >= K::kMinWaveSize) compute_tiles<K>(all);
  }
}

}  // namespace jsr::gpu
