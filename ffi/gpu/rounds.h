// How a row's entries reach the lanes. In each *round* a lane loads one entry, and its group then
// passes them round. The loads run one round ahead, into the next unit if need be.
#pragma once

#include "gpu/schedule.h"
#include "gpu/strip.h"

namespace jsr::gpu {

// A column of a row, or of a few rows that share their pattern.
template <class T, int kLines>
struct Entry {
  uint32_t col;
  Words<T> values[kLines];
};

// A source of entries. Those of blocks have the same members.
template <class T, bool kHasValues = true>
struct WalkEntries {
  using Stored = Entry<T, 1>;
  const WalkItem& walk;
  const T* values;

  JSR_FN Range range(const Share& share) const { return share.bounded(walk.nse); }

  // Calls use(get), where get(e) loads entry e. The branch then stays outside the loads. Until
  // the entries are settled, a value's position may stand in its place.
  template <class Use>
  JSR_FN void fetch(Use use) const {
    if constexpr (!kHasValues) {
      use([&](uint32_t e) { return Stored{walk.indices[e], {}}; });
    } else if constexpr (sizeof(T) == 4) {
      const auto* words =
          walk.positions ? walk.positions : reinterpret_cast<const uint32_t*>(values);
      use([&](uint32_t e) { return Stored{walk.indices[e], {{{words[e]}}}}; });
    } else if (walk.positions) {
      use([&](uint32_t e) { return Stored{walk.indices[e], {{{walk.positions[e]}}}}; });
    } else {
      use([&](uint32_t e) { return Stored{walk.indices[e], {load_words(values + e)}}; });
    }
  }

  // The same for the run of four entries from `e`, which is a multiple of four.
  JSR_FN void fetch_run(uint32_t e, Stored* run) const {
    static_assert(sizeof(T) == 4);
    using Run = Pack<uint32_t, 4>;
    const auto* words = walk.positions ? walk.positions : reinterpret_cast<const uint32_t*>(values);
    Run cols = {}, own = {};
    if (__builtin_expect(e + 4 <= walk.nse, 1)) {
      cols = *reinterpret_cast<const Run*>(walk.indices + e);
      own = *reinterpret_cast<const Run*>(words + e);
    } else {
      update(cols.at, [&](uint32_t, int i) { return walk.indices[min(e + i, walk.nse - 1)]; });
      update(own.at, [&](uint32_t, int i) { return words[min(e + i, walk.nse - 1)]; });
    }
    JSR_UNROLL
    for (int i = 0; i < 4; ++i) run[i] = {cols.at[i], {{{own.at[i]}}}};
  }

  template <int U>
  JSR_FN void settle(Stored (&entries)[U]) const {
    if (kHasValues && walk.positions) {
      JSR_UNROLL
      for (Stored& entry : entries)
        entry.values[0] = load_words(values + min(entry.values[0].at[0], walk.nse - 1));
    }
  }
};

template <class Source>
class Rounds {
 public:
  using Stored = typename Source::Stored;

  JSR_FN Rounds(const Source& source, int log_lanes) : source_(source), log_lanes_(log_lanes) {}

  JSR_FN void begin(const Share& share) {
    move_to(share);
    fetch();
  }

  // This group sits out the present share.
  JSR_FN void skip() { end_ = 0; }

  // Calls use(entry, e, reach) for each round of a share, with this lane's entry and its number.
  // `reach` is the lane's place in its group counted from one, or zero if the share has ended and
  // the entry is an arbitrary one.
  template <class Use>
  JSR_FN void each(const Share& share, const Share& next, Use use) {
    bool more;
    JSR_NO_UNROLL
    do {
      // The hints keep AMD's wait for this entry above the loads of the next.
      Stored own[] = {ahead_};
      own[0].col = here(own[0].col);
      JSR_UNROLL
      for (auto& value : own[0].values) value.at[0] = here(value.at[0]);
      const uint32_t e = at_;
      const uint32_t reach = here(at_ < end_ ? own_lane() + 1 : 0);
      source_.settle(own);
      at_ += 1u << (log_lanes_ + share.log_parts);
      more = any_lane(at_ < end_);
      if (!more) move_to(next);
      fetch();
      use(own[0], e, reach);
    } while (more);
  }

 private:
  JSR_FN uint32_t own_lane() const { return lane_id() & ((1u << log_lanes_) - 1); }

  // A wave's parts take turns, so that they all run out of entries together.
  JSR_FN void move_to(const Share& share) {
    const Range range = source_.range(share);
    const uint32_t own = own_lane();
    const uint32_t turn = (own << (log_wave_size() - log_lanes_)) + (lane_id() >> log_lanes_);
    const uint32_t wave = thread_id() & ((1u << (log_lanes_ + share.log_parts)) - wave_size());
    at_ = range.begin + (share.log_parts ? wave + turn : own);
    end_ = range.end;
  }

  JSR_FN void fetch() {
    source_.fetch([&](auto get) { ahead_ = get(at_ < end_ ? at_ : 0); });
  }

  Source source_;
  int log_lanes_;
  uint32_t at_, end_;
  Stored ahead_;
};

// Calls use(j) for the lanes of a group, U at a time, while any of them has an entry.
template <class K, int U, class Use>
JSR_FN void for_each_turn(uint32_t reach, Use use) {
  if constexpr (K::kLogLanes < 0) {
    uint32_t j = 0;
    JSR_NO_UNROLL
    do {
      use(j);
      j += U;
    } while (any_lane(reach > j));
  } else {
    JSR_UNROLL
    for (uint32_t j = 0; j < 1u << K::kLogLanes; j += U) {
      if (j > 0 && !any_lane(reach > j)) break;
      use(j);
    }
  }
}

}  // namespace jsr::gpu
