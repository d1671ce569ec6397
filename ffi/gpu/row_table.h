// The sums of one sparse row by column, and the workgroup that adds to them in a fixed order.
#pragma once

#include "gpu/arch/atomics.h"

namespace jsr::gpu {

constexpr uint32_t kNone = UINT32_MAX;

// A hash table with linear probing, or a dense row. Where a column lands may differ between runs,
// but its sum does not depend on that.
template <class A>
struct RowTable {
  uint32_t* keys;
  A* sums;
  uint32_t size;  // of the hash table; 0 for a dense row
  uint32_t cols;

  JSR_FN uint32_t home(uint32_t col) const { return uint64_t{col * 0x9E3779B1u} * size >> 32; }

  // Goes on from a column's home, whose key is `key`. read(slot) gives the keys that follow.
  template <class F>
  JSR_FN uint32_t probe(uint32_t col, uint32_t key, F read) const {
    uint32_t slot = home(col);
    // Only a corrupt plan can fill the table.
    JSR_NO_UNROLL
    for (uint32_t left = size; key != col && key != kNone && left > 0; --left) {
      slot = slot + 1 == size ? 0 : slot + 1;
      key = read(slot);
    }
    return key == col ? slot : kNone;
  }

  // The slot of a column, which gets one if it has none. kNone if it is out of range.
  JSR_FN uint32_t insert(uint32_t col) const {
    if (col >= cols) return kNone;
    if (size == 0) return col;
    const auto claim = [&](uint32_t slot) {
      const uint32_t key = compare_and_swap(keys + slot, kNone, col);
      return key == kNone ? col : key;
    };
    return probe(col, claim(home(col)), claim);
  }

  // Replaces each column by its slot, or by kNone. The first probes are in flight together.
  template <int U>
  JSR_FN void find(uint32_t (&col)[U]) const {
    uint32_t key[U] = {};
    if (size) {
      JSR_UNROLL
      for (int u = 0; u < U; ++u) key[u] = keys[home(col[u])];
    }
    JSR_UNROLL
    for (int u = 0; u < U; ++u) {
      if (col[u] >= cols) {
        col[u] = kNone;
      } else if (size) {
        col[u] = probe(col[u], key[u], [&](uint32_t slot) { return keys[slot]; });
      }
    }
  }

  JSR_FN uint32_t find(uint32_t col) const {
    uint32_t one[1] = {col};
    find(one);
    return one[0];
  }
};

// The threads of a workgroup. All of them make each call.
class Team {
 public:
  // Slots share tags. With this many, a workgroup's columns seldom wait for more than two others.
  static constexpr uint32_t kTagsPerThread = 4, kVoteWords = 4;

  // Takes kVoteWords + kTagsPerThread * threads words of shared memory. A barrier must follow.
  JSR_FN explicit Team(uint32_t* words) : words_(words) {
    const uint32_t count = kVoteWords + kTagsPerThread * block_threads();
    for (uint32_t i = thread_id(); i < count; i += block_threads()) words[i] = kNone;
  }

  // A barrier that tells whether any thread voted. Two words take turns, so none needs clearing.
  JSR_FN bool any(bool vote) {
    uint32_t& word = words_[++turn_ & 1];
    if (vote) word = turn_;
    barrier();
    return word == turn_;
  }

  // Calls update() in each thread that has a slot. Those with the same slot go in thread order.
  // Returns the number of turns, which is at least that of the updates to any slot.
  template <class F>
  JSR_FN uint32_t in_order(uint32_t slot, F update) {
    uint32_t* tag = words_ + kVoteWords + (slot & (kTagsPerThread * block_threads() - 1));
    bool waits = slot != kNone;
    const uint32_t first_turn = turn_;
    do {
      if (waits) atomic_min(tag, thread_id());
      barrier();
      if (waits && *tag == thread_id()) {
        update();
        *tag = kNone;
        waits = false;
      }
    } while (any(waits));
    return turn_ - first_turn;
  }

 private:
  uint32_t* words_;
  uint32_t turn_ = 0;
};

}  // namespace jsr::gpu
