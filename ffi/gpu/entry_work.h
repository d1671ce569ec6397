// The tiles of an unstructured SpMM on the matrix units, for gpu/tile_kernel.h.
//
// The zeros that fill an expanded row turn an Inf into NaN. So whatever sum is NaN in the end is
// computed again from the entries.
#pragma once

#include "gpu/entry_product.h"
#include "gpu/tile_launch.h"

namespace jsr::gpu {

// One matrix, and any batch of dense operands.
struct EntryWork {
  static constexpr const char* kName = "entry SpMM";
  EntryMatrix matrix;
  Dense b;
  uint32_t n;

  template <class K>
  void fit() {}
};

// Adds to `sums` the result's element at `at`, and every sixteenth after it in its row.
template <int kCount>
JSR_FN void add_row(const EntryWork& w, const uint16_t* b, Place at, float (&sums)[kCount]) {
  const EntryMatrix& m = w.matrix;
  const Range entries = m.walk.entries(at.line);
  JSR_NO_UNROLL
  for (uint32_t e = entries.begin; e < entries.end; ++e) {
    const uint32_t col = m.walk.indices[e];
    if (col >= m.cols) continue;
    const float value = widen_bits(w.b.dtype, m.values[m.walk.position(e)]);
    const uint16_t* row = b + col * w.b.row_stride;
    bool are_all_nan = true;
    update(sums, [&](float sum, int j) {
      sum += value * widen_bits(w.b.dtype, row[min(at.depth + 16 * j, w.n - 1) * w.b.col_stride]);
      are_all_nan &= sum != sum;
      return sum;
    });
    if (are_all_nan) return;
  }
}

template <class K>
JSR_FN void repair(const EntryWork& w, uint32_t item, Place first, typename K::AllSums& sums) {
  // A bit for each of the lane's sums[i][...].at[e].
  uint32_t spoiled = 0;
  for_each_pair<K>([&](int i, int j) {
    JSR_UNROLL
    for (int e = 0; e < kMaxSums; ++e)
      spoiled |= uint32_t{sums[i][j].at[e] != sums[i][j].at[e]} << (i * kMaxSums + e);
  });
  for (; __builtin_expect(spoiled != 0, 0); spoiled &= spoiled - 1) {
    const uint32_t own = 31 - __builtin_clz(spoiled & -spoiled);
    const Place at = first + Place{K::top() + own / kMaxSums * K::kStride, K::left()} +
                     sum_place(lane_id(), 0) + sum_place(0, own % kMaxSums);
    if (at.line >= w.matrix.rows) continue;
    float exact[K::kAcross] = {};
    add_row(w, static_cast<const uint16_t*>(w.b.data) + item * w.b.item_size, at, exact);
    for_each_pair<K>([&](int i, int j) {
      update(sums[i][j].at, [&](float sum, uint32_t e) {
        return i * kMaxSums + e == own && sum != sum ? exact[j] : sum;
      });
    });
  }
}

// A workgroup takes neighbouring tiles. If one stretch covers the depth, they share its expansion.
template <class K>
JSR_FN void compute_tiles(const TileLaunch<EntryWork>& all) {
  run_pipeline<K>(all.stages, all.sources, [&](auto pipeline) {
    constexpr bool kMultiplies = decltype(pipeline)::kMultiplies;
    constexpr uint32_t kStretch = K::Stretch::kDepth;
    const uint32_t each = (all.units - 1) / grid_size().x + 1,
                   end = min((block_id().x + 1) * each, all.units);
    uint32_t expanded = UINT32_MAX;
    bool is_spoiled = false;
    for (uint32_t unit = block_id().x * each; unit < end; ++unit) {
      for (uint32_t next = block_id().z; next < reread(all).batch.count; next += grid_size().z) {
        const uint32_t item = per_lane(next), cols = reread(all).work.matrix.cols;
        const uint32_t b_item = reread(all).batch.index(reread(all).work.b, item);
        const Place tile = reread(all).order[unit],
                    first{tile.line * K::kRows, tile.depth * K::kCols};
        const uint32_t status = reread(all).result.status.load(reread(all).batch, item);
        typename K::AllSums sums = {};
        for (uint32_t depth = 0; depth < cols; depth += kStretch) {
          if constexpr (kMultiplies) {
            if (expanded != first.line || cols > kStretch)
              is_spoiled = K::expand(pipeline, reread(all).work.matrix, {first.line, depth});
          }
          expanded = first.line;
          Place at{first.line, depth};
          pipeline.stream(
              [&](int i) -> const Source& { return reread(all).sources[i]; },
              (min(cols - depth, kStretch) - 1) / K::kDepth + 1,
              [&](uint32_t own) {
                return Corners{
                    {{}, K::Right::corner(b_item, first.depth, depth + own * K::kDepth)}};
              },
              [&](uint32_t stage) {
                if constexpr (kMultiplies)
                  K::multiply(pipeline, stage, reread(all).work.matrix, at, is_spoiled,
                              reread(all).arithmetic, sums);
                at.depth += K::kDepth;
              });
        }
        if constexpr (kMultiplies) {
          repair<K>(reread(all).work, b_item, first, sums);
          finish_tile<K>(all, pipeline.scratch(), item, unit, first, 0, status, sums);
        }
      }
    }
  });
}

inline Tiles<EntryWork> tiles_of(Stream stream, const EntryTilesArgs& a) {
  require_algorithm(a.precision);
  const EntryMatrix matrix{WalkItem(a.walk, NoBatch(), 0),
                           static_cast<const uint16_t*>(a.values.data), a.walk.rows, a.walk.cols};
  return {stream,
          {matrix, a.b, a.n},
          {{}, stack_of(a.batch, a.b, a.b_transposed ? a.k : a.n)},
          a.batch,
          result_of(a),
          {a.b.dtype, a.precision.algorithm},
          a.m,
          a.n,
          a.k};
}

}  // namespace jsr::gpu
