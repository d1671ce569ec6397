// A step of a product whose left factor a workgroup expands from entries, in a 16-bit type.
#pragma once

#include "gpu/dense_product.h"
// The arch layer comes first.
#include "common/entries.h"
#include "gpu/arch/atomics.h"

namespace jsr::gpu {

struct EntryMatrix {
  WalkItem walk;
  const uint16_t* values;
  uint32_t rows, cols;
};

JSR_FN float widen_bits(Dtype dtype, uint16_t bits) {
  return dtype == Dtype::kBF16 ? widen<float>(BFloat16{bits}) : half_to_float(bits);
}

// The tile's rows lie in shared memory for a *stretch* of so many depths at a time.
template <class S, int kStretchDepth, bool kRightByDepth>
struct EntryProduct : Tiling<S, NoTile, Tile<uint16_t, S::kCols, S::kDepth, kRightByDepth>> {
  using K = EntryProduct;
  using Stretch = Tile<uint16_t, S::kRows, kStretchDepth, false>;
  static constexpr uint32_t kExtraBytes = Stretch::kBytes;

  // Fills the stretch that starts at `first`. Returns whether duplicates have spoiled it.
  template <class Pipeline>
  static JSR_FN bool expand(const Pipeline& pipeline, const EntryMatrix& m, Place first) {
    const Stretch tile{pipeline.extra()};
    const uint32_t depth = min(m.cols - first.depth, Stretch::kDepth);
    const Bounds bounds = bounds_of(m, first.line);
    // Other waves may still be multiplying the last stretch.
    pipeline.publish();
    clear(tile, (depth + S::kDepth - 1) / S::kDepth * S::kDepth);
    const uint32_t clashes = scatter<16>(
        m, bounds, first.depth, depth, [&](bool is_inside, Place at, uint32_t bits) -> uint32_t {
          if (!is_inside) return 0;
          const uint32_t shift = at.depth % 2 * 16;
          auto* word = reinterpret_cast<uint32_t*>(tile.at({at.line, at.depth & ~1u}));
          return atomic_or(word, bits << shift) & 0xffffu << shift;
        });
    return publish_with_vote(pipeline, clashes != 0);
  }

  // Multiplies the step at `at`. A spoiled stretch is set aside. In its place the entries of a few
  // steps are summed in float32, and each step multiplies three 16-bit terms of its sums in turn.
  template <class Pipeline, class AllSums>
  static JSR_FN void multiply(const Pipeline& pipeline, uint32_t stage, const EntryMatrix& m,
                              Place at, bool is_spoiled, Arithmetic arithmetic, AllSums& sums) {
    const Step step{pipeline.extra() +
                    (is_spoiled ? 0 : at.depth % kStretchDepth / S::kDepth * Step::kBytes)};
    float* wide = static_cast<float*>(shared_memory()) + (pipeline.extra() + Step::kBytes) / 4;
    const uint32_t done = at.depth % kStretchDepth % kWideDepth;
    if (__builtin_expect(is_spoiled, 0) && done == 0) sum_entries(m, at, arithmetic.dtype, wide);
    JSR_NO_UNROLL
    for (uint32_t term = is_spoiled ? 0 : 2; term < 3; ++term) {
      if (__builtin_expect(is_spoiled, 0)) {
        pipeline.publish();
        take_term(wide + done, arithmetic.dtype, step);
        pipeline.publish();
      }
      multiply_tiles<K>(step, typename K::Right{stage}, arithmetic, sums);
    }
  }

 private:
  using Step = Tile<uint16_t, S::kRows, S::kDepth, false>;
  // A wave expands so many rows, whose entries its lanes take in turn.
  static constexpr uint32_t kOwnRows = 8, kWideDepth = 3 * S::kDepth;
  static_assert(kOwnRows * S::kWaves == S::kRows && S::kDepth + 2 * kWideDepth <= kStretchDepth);
  struct Bounds {
    uint32_t at[kOwnRows + 1];
  };

  static JSR_FN uint32_t own_top() { return wave_id() * kOwnRows; }

  static JSR_FN Bounds bounds_of(const EntryMatrix& m, uint32_t top) {
    Bounds bounds = {};
    update(bounds.at,
           [&](uint32_t, int r) { return m.walk.start(min(top + own_top() + r, m.rows)); });
    return bounds;
  }

  static JSR_FN void clear(Stretch tile, uint32_t depth) {
    for (uint32_t col = 0; col < depth; col += Stretch::kPanelCols) {
      auto* pieces = reinterpret_cast<Pack<uint32_t, 4>*>(tile.at({own_top(), col}));
      JSR_UNROLL
      for (uint32_t i = 0; i < kOwnRows * Stretch::kRowBytes / 16; i += 32) {
        if (i % wave_size() == 0) pieces[i + lane_id()] = {};
      }
    }
    wave_barrier();
  }

  // Four bits for each of a lane's entries from `e` on: how many of the wave's rows end before it.
  static JSR_FN uint64_t rows_from(uint32_t e, const Bounds& bounds) {
    uint64_t rows = 0;
    JSR_UNROLL
    for (uint32_t r = 1; r <= kOwnRows; ++r) {
      const uint32_t inside = (max(bounds.at[r], e) - e + wave_size() - 1) / wave_size();
      if (inside < 16) rows += 0x1111111111111111u << 4 * inside;
    }
    return rows;
  }

  // The whole wave calls put(is_inside, place, bits) with its entries, of which some lie within
  // `depth` of `first`. Returns the union of what the lane's calls return.
  template <uint32_t kInFlight, class Put>
  static JSR_FN uint32_t scatter(const EntryMatrix& m, const Bounds& bounds, uint32_t first,
                                 uint32_t depth, Put put) {
    const uint32_t end = bounds.at[kOwnRows];
    uint32_t all = 0;
    for (uint32_t next = bounds.at[0]; next < end; next += kInFlight * wave_size()) {
      const uint32_t e = next + lane_id();
      const auto own = [&](int u) { return min(e + u * wave_size(), end - 1); };
      uint32_t cols[kInFlight] = {}, values[kInFlight] = {};
      update(cols, [&](uint32_t, int u) { return load_readonly(m.walk.indices + own(u)); });
      update(values, [&](uint32_t, int u) { return own(u); });
      if (m.walk.positions) update(values, [&](uint32_t at, int) { return m.walk.position(at); });
      update(values, [&](uint32_t at, int) { return load_readonly(m.values + at); });

      const uint64_t rows = rows_from(e, bounds);
      update(values, [&](uint32_t bits, int u) {
        const uint32_t row = rows >> 4 * u & 15, col = cols[u] - first;
        return put(row < kOwnRows && col < depth && bits != 0, Place{own_top() + row, col}, bits);
      });
      JSR_UNROLL
      for (const uint32_t result : values) all |= result;
    }
    return all;
  }

  // Returns whether any lane of the workgroup votes yes.
  template <class Pipeline>
  static JSR_FN bool publish_with_vote(const Pipeline& pipeline, bool vote) {
    uint32_t* votes = static_cast<uint32_t*>(shared_memory()) + pipeline.scratch() / 4;
    const bool own = any_lane(vote);
    if (lane_id() == 0) votes[wave_id()] = own;
    pipeline.publish();
    const bool any = any_lane(votes[lane_id() % S::kWaves] != 0);
    pipeline.publish();
    return any;
  }

  // Only this wave adds to its rows, one entry of each lane at a time, so timing plays no part.
  static JSR_FN void sum_entries(const EntryMatrix& m, Place first, Dtype dtype, float* wide) {
    const Bounds bounds = bounds_of(m, first.line);
    auto* pieces = reinterpret_cast<Pack<float, 4>*>(wide + own_top() * kWideDepth);
    wave_barrier();
    for (uint32_t i = lane_id(); i < kOwnRows * kWideDepth / 4; i += wave_size()) pieces[i] = {};
    wave_barrier();
    const uint32_t depth = min(m.cols - first.depth, kWideDepth);
    scatter<8>(m, bounds, first.depth, depth, [&](bool is_inside, Place at, uint32_t bits) {
      if (is_inside) atomic_add(wide + at.line * kWideDepth + at.depth, widen_bits(dtype, bits));
      wave_barrier();
      return 0u;
    });
  }

  // Moves the nearest 16-bit numbers from the wave's sums into the step.
  static JSR_FN void take_term(float* wide, Dtype dtype, Step step) {
    JSR_UNROLL_DEPTH
    for (uint32_t first = 0; first < kOwnRows * S::kDepth; first += 4 * wave_size()) {
      const uint32_t i = first + 4 * lane_id();
      const Place at{own_top() + i / S::kDepth, i % S::kDepth};
      auto* own = reinterpret_cast<Pack<float, 4>*>(wide + at.line * kWideDepth + at.depth);
      Pack<float, 4> rest = *own;
      Pack<uint16_t, 4> term = {};
      update(term.at, [&](uint16_t, int j) {
        return dtype == Dtype::kBF16 ? float_to_bfloat16(rest.at[j]) : float_to_half(rest.at[j]);
      });
      update(rest.at, [&](float x, int j) { return x - widen_bits(dtype, term.at[j]); });
      *own = rest;
      *reinterpret_cast<Pack<uint16_t, 4>*>(step.at(at)) = term;
    }
  }
};

}  // namespace jsr::gpu
