// Renumbers workgroups on a GPU with several dies (XCDs). The emulator runs this file too.
#pragma once

namespace jsr::gpu {

// The hardware assigns workgroups round-robin to the dies, each of which has its own L2 cache. This
// gives a die ranges of consecutive ids, which read the same data. Longer ranges would put the
// first units of a schedule, which are the heaviest, on one die's 32 or 38 compute units.
class DieMapping {
 public:
  explicit DieMapping(uint32_t die_count)
      : die_count_(die_count), reciprocal_(((1u << 31) - 1) / die_count + 1) {}

  // A permutation of the ids below `grid_size`, which is at most 2^22.
  JSR_FN uint32_t remap(uint32_t id, uint32_t grid_size) const {
    const uint32_t rank = uint64_t{2 * id} * reciprocal_ >> 32, die = id - rank * die_count_;
    const uint32_t first = rank / kRangeSize * kRangeSize * die_count_;
    const bool is_complete = first + kRangeSize * die_count_ <= grid_size;
    return is_complete ? first + die * kRangeSize + rank % kRangeSize : id;
  }

 private:
  static constexpr uint32_t kRangeSize = 16;
  uint32_t die_count_, reciprocal_;  // 2^31 / die_count_, rounded up
};

}  // namespace jsr::gpu
