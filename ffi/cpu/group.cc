#include "cpu/group.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/buffers.h"

namespace jsr::cpu {

namespace {

// From this many keys on, the results outgrow the caches, and their lines are fetched so far ahead.
constexpr int64_t kManyKeys = 1 << 20, kAhead = 32;

// Whether the keys are already in their groups, with any that are out of range at the end.
bool is_grouped(const int32_t* keys, int64_t count, uint32_t groups) {
  constexpr int64_t kBlock = 1024;  // The test of a block has no branch, so it is vectorised.
  for (int64_t first = 1; first < count; first += kBlock) {
    int falls = 0;
    for (int64_t i = first; i < min(first + kBlock, count); ++i)
      falls |= uint32_t(keys[i]) < min<uint32_t>(keys[i - 1], groups);
    if (falls) return false;
  }
  return true;
}

}  // namespace

void group(const int32_t* keys, const int32_t* labels, int64_t count, int64_t groups,
           int32_t* offsets, int32_t* order, int32_t* carried) {
  std::fill(offsets, offsets + groups + 1, 0);
  int32_t* cursors = offsets + 1;
  const auto in_range = [&](int64_t i) { return uint32_t(keys[i]) < groups; };
  if (is_grouped(keys, count, groups)) {
    for (int64_t i = 0; i < count && in_range(i); ++i) cursors[keys[i]] = i + 1;
    for (int64_t g = 0; g < groups; ++g) cursors[g] = max(cursors[g], offsets[g]);
    std::iota(order, order + count, 0);
    if (labels) std::copy_n(labels, count, carried);
    return;
  }

  // Group g counts, and then fills, at cursors[g]. That leaves there the start of group g + 1.
  for (int64_t i = 0; i < count; ++i) {
    if (in_range(i)) ++cursors[keys[i]];
  }
  int32_t rest = 0;
  for (int64_t g = 0; g < groups; ++g) rest += std::exchange(cursors[g], rest);

  const auto place = [&](int64_t i) {
    const int32_t at = in_range(i) ? cursors[keys[i]]++ : rest++;
    order[at] = i;
    if (labels) carried[at] = labels[i];
  };
  int64_t i = 0;
  for (; count >= kManyKeys && i + 2 * kAhead < count; ++i) {
    if (in_range(i + 2 * kAhead)) __builtin_prefetch(cursors + keys[i + 2 * kAhead], 1);
    if (in_range(i + kAhead)) {
      const int32_t at = cursors[keys[i + kAhead]];
      __builtin_prefetch(order + at, 1);
      if (labels) __builtin_prefetch(carried + at, 1);
    }
    place(i);
  }
  for (; i < count; ++i) place(i);
}

void ungroup(const int32_t* offsets, int64_t groups, int64_t count, int32_t* keys) {
  // A short group writes a fixed number, which later groups overwrite. That saves a misprediction.
  constexpr int64_t kShort = 16;
  int64_t begin = 0;
  for (int64_t g = 0; g <= groups; ++g) {
    const int64_t end = g < groups ? std::clamp<int64_t>(offsets[g + 1], begin, count) : count;
    if (end - begin <= kShort && begin + kShort <= count) {
      std::fill_n(keys + begin, kShort, g);
    } else {
      std::fill(keys + begin, keys + end, g);
    }
    begin = end;
  }
}

namespace {

// An empty `carried` means that there are no labels.
ffi::Error group_handler(ffi::AnyBuffer keys, ffi::AnyBuffer labels,
                         ffi::Result<ffi::AnyBuffer> offsets, ffi::Result<ffi::AnyBuffer> order,
                         ffi::Result<ffi::AnyBuffer> carried) {
  return guarded([&] {
    const Viewer viewer(*order, 1);
    const Batch& batch = viewer.batch();
    const int64_t count = extent(keys, 0, "keys"),
                  groups = extent(*offsets, 0, "offsets") - int64_t{1};
    const bool labelled = carried->element_count() > 0;
    const Operand views[] = {
        viewer.index_vector(keys, count, "keys"),
        labelled ? viewer.index_vector(labels, count, "labels") : Operand{},
        viewer.index_vector(*offsets, groups + 1, "offsets"),
        viewer.index_vector(*order, count, "order"),
        labelled ? viewer.index_vector(*carried, count, "carried") : Operand{}};
    for (uint32_t item = 0; item < batch.count; ++item) {
      const auto at = [&](int i) { return batch.item<int32_t>(views[i], item); };
      group(at(0), at(1), count, groups, at(2), at(3), at(4));
    }
  });
}

ffi::Error ungroup_handler(ffi::AnyBuffer offsets, ffi::Result<ffi::AnyBuffer> keys) {
  return guarded([&] {
    const Viewer viewer(*keys, 1);
    const Batch& batch = viewer.batch();
    const int64_t count = extent(*keys, 0, "keys"), bounds = extent(offsets, 0, "offsets");
    const Operand from = viewer.index_vector(offsets, bounds, "offsets"),
                  to = viewer.index_vector(*keys, count, "keys");
    for (uint32_t item = 0; item < batch.count; ++item)
      ungroup(batch.item<int32_t>(from, item), bounds - 1, count, batch.item<int32_t>(to, item));
  });
}

XLA_FFI_DEFINE_HANDLER(kUngroup, ungroup_handler,
                       ffi::Ffi::Bind().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

const Offer kOffer({{"ungroup_v1", kUngroup}});

}  // namespace

Target group_target() {
  XLA_FFI_DEFINE_HANDLER(kGroup, group_handler,
                         ffi::Ffi::Bind()
                             .Arg<ffi::AnyBuffer>()
                             .Arg<ffi::AnyBuffer>()
                             .Ret<ffi::AnyBuffer>()
                             .Ret<ffi::AnyBuffer>()
                             .Ret<ffi::AnyBuffer>());
  return {"group_v1", kGroup};
}

}  // namespace jsr::cpu
