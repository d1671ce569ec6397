// Adds up the pieces of a long row. The workgroup that finishes last does so, in a fixed order.
//
// The counters that tell it lie in scratch, and a launch to clear them would take as long as a
// small product. So a counter is a tag of 51 random bits and a count. A word without the tag stands
// for zero, and the last workgroup takes the tag away again.
#pragma once

#include <random>

#include "gpu/arch/atomics.h"
#include "gpu/row_sums.h"

namespace jsr::gpu {

constexpr uint32_t kMaxPieces = 1 << 12;

// The scratch holds the sums of so many pieces, and then the counters.
JSR_ANYWHERE constexpr uint32_t pieces_in(uint32_t scratch_rows) {
  return scratch_rows < 5 ? 0 : scratch_rows > 2 * kMaxPieces ? kMaxPieces : (scratch_rows - 1) / 2;
}

// Drawn once in a process, so that no data can be made to hold it.
inline uint64_t counter_tag() {
  static const uint64_t tag = [] {
    std::random_device entropy;
    return (uint64_t{entropy()} << 32 | entropy() | uint64_t{1} << 63) & ~uint64_t{kMaxPieces - 1};
  }();
  return tag;
}

// Whether this workgroup is the last of `count` to get here. It then sees what they all wrote.
JSR_FN bool is_last(uint64_t* counter, uint64_t tag, uint32_t count) {
  barrier();
  uint32_t* answer = static_cast<uint32_t*>(shared_memory());
  if (thread_id() == 0) {
    device_fence();
    const uint64_t seen = device_add(counter, 0);
    // If this fails, another workgroup has just done it.
    if (seen - tag >= kMaxPieces) device_compare_and_swap(counter, seen, tag);
    *answer = device_add(counter, 1) - tag == count - 1;
    if (*answer) device_add(counter, -(tag + count));
    device_fence();
  }
  barrier();
  const bool last = *answer;
  barrier();
  return last;
}

// Takes a piece's sums from the first group, and says as sum_parts does whether this group now has
// those of the whole row.
template <class K, class Launch, class A = typename K::A>
JSR_FN bool join_pieces(const Launch& launch, const WalkItem& walk, uint32_t item, uint32_t panel,
                        uint32_t unit, const Share& share, Columns<K::V, K::kPacked> columns,
                        A (&sums)[K::kStrips * K::V]) {
  const SpmmArgs& a = reread(launch).args;
  const Split split = split_of<K>(reread(launch).split);
  const Piece piece = Schedule(walk, a.walk.rows, split).piece(unit);
  const uint32_t first = unit - piece.index, count = 1u << piece.log_count,
                 part = share.part(split.lanes);
  // Only a corrupt plan has so many.
  if (first + count > pieces_in(a.pieces)) return false;

  const auto for_each_strip = [&](uint32_t row, auto use) {
    JSR_UNROLL
    for (int s = 0; s < K::kStrips; ++s) {
      const StripIo<K::V, K::kPacked, typename K::B> io{a.batch, item, row, columns.of_strip(s)};
      A strip[K::V] = {};
      if (io.columns.has(0)) use(io, strip, sums + s * K::V);
    }
  };
  if (part == 0) {
    for_each_strip(unit, [&](const auto& io, auto& strip, const A* own) {
      update(strip, [&](A, int i) { return own[i]; });
      io.template store<A>(a.partials, strip);
    });
  }
  const typename K::B batch = a.batch;
  A* rest = batch.template item<A>(a.partials, item) + uint64_t{pieces_in(a.pieces)} * a.n;
  auto* counters = reinterpret_cast<uint64_t*>(rest + (reinterpret_cast<uintptr_t>(rest) % 8 != 0));
  if (!is_last(counters + uint64_t{first} / 2 * a.n + panel, reread(launch).tag, count))
    return false;

  update(sums, [](A, int) { return A{}; });
  JSR_NO_UNROLL
  for (uint32_t p = part; p < count; p += 1u << split.groups) {
    for_each_strip(first + p, [&](const auto& io, auto& strip, A* own) {
      io.template load<A>(a.partials, strip);
      JSR_UNROLL
      for (int i = 0; i < K::V; ++i) own[i] = own[i] + strip[i];
    });
  }
  return sum_parts<K>(share, split, sums);
}

}  // namespace jsr::gpu
