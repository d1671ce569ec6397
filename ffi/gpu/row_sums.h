// The inner loop of SpMM: a group of lanes sums a row's entries times strips of the dense operand.
#pragma once

#include "gpu/rounds.h"
#include "gpu/variant.h"

namespace jsr::gpu {

// This lane's strips of U dense rows. All loads start before the first is used.
template <class K>
struct Gathered {
  using T = typename K::T;
  using A = typename K::A;
  static constexpr int kEach = K::kStrips * K::V;
  Strip<T, K::V, K::kPacked> strips[K::U][K::kStrips];

  // key_of(u) is as from b.key. Padding gives zeros.
  template <class F>
  JSR_FN Gathered(const ReaderOf<K>& b, F key_of) {
    // AMD would wait for each shuffle in turn if it stood between the branches.
    uint32_t keys[K::U] = {};
    update(keys, [&](uint32_t, int u) { return key_of(u); });
    JSR_UNROLL
    for (int u = 0; u < K::U; ++u) {
      // A load of one number costs less than a condition on it.
      const bool exists = keys[u] != kNoKey;
      b.read_if(exists || K::kOneColumn, exists || !K::kOneColumn ? keys[u] : 0, strips[u]);
      if (K::kOneColumn && !exists) strips[u][0] = {};
    }
  }

  JSR_FN A at(int u, int i) const { return element<A, T>(strips[u][i / K::V], i % K::V); }

  // Adds value_of(u, line) times row u to `sums`, which are by line, strip and column.
  template <int kCount, class F>
  JSR_FN void add_to(A (&sums)[kCount], F value_of) const {
    constexpr int kLines = kCount / kEach;
    JSR_UNROLL
    for (int n = 0; n < K::U * kLines; ++n) {
      const int u = n / kLines, line = n % kLines;
      const A value = value_of(u, line);
      JSR_UNROLL
      for (int i = 0; i < kEach; ++i)
        sums[line * kEach + i] = multiply_add(value, at(u, i), sums[line * kEach + i]);
    }
  }
};

// Padding may hold anything, and multiplies zero by zero.
template <class K, class Stored, class A = typename K::A>
JSR_FN A value_in(const Stored& entry, uint32_t key, int line) {
  return key != kNoKey ? element<A, typename K::T>(entry.values[line], 0) : A{};
}

// Sums the entries of one share after another. A source is as WalkEntries.
template <class K, class Source>
class RowSummer {
  using A = typename K::A;
  using Stored = typename Source::Stored;

 public:
  JSR_FN RowSummer(const Source& source, int log_lanes)
      : source_(source), rounds_(source, log_lanes), log_lanes_(log_lanes) {}

  JSR_FN void begin(const Share& share) {
    if constexpr (K::kShared) rounds_.begin(share);
  }

  JSR_FN void skip() { rounds_.skip(); }

  // Adds this group's part of a share to `sums`. `b` has `cols` rows.
  template <int kCount>
  JSR_FN void add(const Share& share, const Share& next, const ReaderOf<K>& b, uint32_t cols,
                  A (&sums)[kCount]) {
    if constexpr (K::kShared) {
      // A group of a size that is not fixed counts its lanes within the wave, which costs less.
      const uint32_t lanes = K::kLogLanes < 0 ? wave_size() : 1u << log_lanes_;
      const uint32_t leader = K::kLogLanes < 0 ? lane_id() >> log_lanes_ << log_lanes_ : 0;
      rounds_.each(share, next, [&](const Stored& own, uint32_t, uint32_t reach) {
        const uint32_t key = b.key(own.col, reach && own.col < cols);
        for_each_turn<K, K::U>(reach, [&](uint32_t j) {
          const Gathered<K> rows(b, [&](int u) { return shuffle(key, leader + j + u, lanes); });
          rows.add_to(sums, [&](int u, int line) {
            return shuffle(value_in<K>(own, key, line), leader + j + u, lanes);
          });
        });
      });
    } else {
      const Range all = source_.range(share);
      const uint32_t parts = 1u << share.log_parts;
      constexpr uint32_t kRun = K::kEntryRun;
      const uint32_t start = all.begin < all.end ? all.begin / kRun * kRun : all.end;
      for (uint32_t first = (kRun > 1 ? start : all.begin) + kRun * share.part(log_lanes_);
           first < all.end; first += K::U * parts) {
        const auto number = [&](int u) { return first + u / kRun * kRun * parts + u % kRun; };
        const auto is_inside = [&](int u) {
          return (u == 0 || number(u) < all.end) && (u + 1 >= kRun || number(u) >= all.begin);
        };
        // Conditions on these loads would cost more than the loads.
        Stored entries[K::U] = {};
        if constexpr (kRun > 1) {
          JSR_UNROLL
          for (int u = 0; u < K::U; u += kRun)
            source_.fetch_run(number(u) < all.end ? number(u) : first, entries + u);
        } else {
          source_.fetch([&](auto get) {
            update(entries, [&](Stored, int u) { return get(is_inside(u) ? number(u) : first); });
          });
        }
        source_.settle(entries);
        const auto key_of = [&](int u) {
          return b.key(entries[u].col, is_inside(u) && entries[u].col < cols);
        };
        Gathered<K>(b, key_of).add_to(
            sums, [&](int u, int line) { return value_in<K>(entries[u], key_of(u), line); });
      }
    }
  }

 private:
  Source source_;
  Rounds<Source> rounds_;
  int log_lanes_;
};

// Leaves the sum over a row's parts with its first part, and says whether this group has a row's
// sum. Needs a strip of shared memory for each lane of one group per wave.
template <class K, class A, int V>
JSR_FN bool sum_parts(const Share& share, const Split& split, A (&sums)[V]) {
  if (share.log_parts == 0) return share.has_row();
  const uint32_t lanes = 1u << split.lanes, threads = lanes << share.log_parts;
  sum_lanes(sums, lanes, K::kShared ? wave_size() : min(threads, wave_size()));
  if (threads > wave_size()) {
    // Neighbouring lanes use neighbouring packs, which lie in different banks.
    constexpr int kEach = V * sizeof(A) < 16 ? V : 16 / sizeof(A), kCount = V / kEach;
    auto* mine =
        static_cast<Pack<A, kEach>*>(shared_memory()) + wave_id() * kCount * lanes + lane_id();
    if (lane_id() < lanes) {
      JSR_UNROLL
      for (int p = 0; p < kCount; ++p) {
        Pack<A, kEach> own = {};
        update(own.at, [&](A, int i) { return sums[p * kEach + i]; });
        mine[p * lanes] = own;
      }
    }
    barrier();
    if (thread_id() < lanes) {
      for (uint32_t wave = 1; wave < 1u << (split.lanes + split.groups - log_wave_size()); ++wave) {
        JSR_UNROLL
        for (int p = 0; p < kCount; ++p) {
          const Pack<A, kEach> other = mine[(wave * kCount + p) * lanes];
          JSR_UNROLL
          for (int i = 0; i < kEach; ++i) sums[p * kEach + i] = sums[p * kEach + i] + other.at[i];
        }
      }
    }
    barrier();
  }
  return (thread_id() & (threads - 1)) < lanes && share.has_row();
}

}  // namespace jsr::gpu
