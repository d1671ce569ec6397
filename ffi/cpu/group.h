// The stable counting sort behind every plan.
#pragma once

#include <cstdint>

#include "common/targets.h"

namespace jsr::cpu {

// Sorts `count` keys into `groups`, stably. Keys out of range go last, in no group.
//   offsets[groups + 1]  where each group starts
//   order[count]         the sorted keys' original positions
//   carried[count]       each key's label, unless `labels` is null
void group(const int32_t* keys, const int32_t* labels, int64_t count, int64_t groups,
           int32_t* offsets, int32_t* order, int32_t* carried);

// The inverse, for sorted keys: the group of each of `count`, and `groups` for those past the last.
void ungroup(const int32_t* offsets, int64_t groups, int64_t count, int32_t* keys);

Target group_target();

}  // namespace jsr::cpu
