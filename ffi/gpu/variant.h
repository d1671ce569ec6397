// The compile-time shape of an entry kernel.
#pragma once

#include "gpu/arch/arch.h"
// The arch layer comes first.
#include "common/views.h"

namespace jsr::gpu {

constexpr int kLogMaxThreads = 8;
constexpr uint32_t kMaxThreads = 1 << kLogMaxThreads;

enum Trait : uint32_t {
  // A lane's columns come in one aligned load.
  kPacks = 1,
  // Each lane loads one entry and the group, of at least U lanes, passes them round. Otherwise
  // every lane loads each of its group's entries.
  kPassesEntries = 2,
  // The call has no batch, so pointers stay among the arguments and take no registers.
  kUnbatched = 4,
  // The dense operand is a vector, so a group is one lane.
  kVector = 8,
  // A strip of the draft that holds no NaN is the result.
  kFromDraft = 16,
  // A lane loads four neighbouring entries at once.
  kRunsOfFour = 32,
};

// A group has kLanes lanes, or as many as the launch says if that is zero.
template <class Stored, class Sum, int kWidth, int kLoads, uint32_t kTraits, int kLanes = 0,
          int kEach = 1>
struct Variant {
  using T = Stored;
  using A = Sum;
  static constexpr bool kBatched = !(kTraits & kUnbatched);
  using B = std::conditional_t<kBatched, const Batch&, NoBatch>;
  static constexpr int V = kWidth;       // columns per strip
  static constexpr int kStrips = kEach;  // strips per lane
  static constexpr int U = kLoads;       // dense rows in flight per lane
  static constexpr bool kPacked = kTraits & kPacks;
  static constexpr bool kShared = kTraits & kPassesEntries;
  static constexpr bool kOneColumn = kTraits & kVector;
  static constexpr bool kRepairs = kTraits & kFromDraft;
  static constexpr uint32_t kEntryRun = kTraits & kRunsOfFour ? 4 : 1;
  static constexpr int kLogLanes = kOneColumn ? 0 : kLanes ? __builtin_ctz(kLanes) : -1;
  // Workgroups per compute unit. Element-wise addressing and many sums need more registers.
  static constexpr int kBlocks =
      (kPacked || kOneColumn || kTraits & kUnbatched) && V * kStrips <= 8 ? 4 : 3;
};

// Calls body(launch, item) for this workgroup's items of the batch, which grid z strides over.
template <class B, class Launch, class F>
JSR_FN void for_each_item(const Launch& launch, F body) {
  if constexpr (kSame<B, NoBatch>) {
    body(reread(launch), 0);
  } else {
    for (uint32_t item = block_id().z; item < launch.args.batch.count; item += grid_size().z) {
      body(reread(launch), per_lane(item));
    }
  }
}

}  // namespace jsr::gpu
