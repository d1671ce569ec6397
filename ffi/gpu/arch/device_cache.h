// Queries each device's properties once. A HIP query fills the whole property struct.
#pragma once

#include <unordered_map>

#include "gpu/launch.h"

namespace jsr::gpu {

// The vendor's layer defines these. query_features() takes the current ordinal only.
inline int get_current_ordinal();
inline Device query_device(int ordinal);
inline uint32_t query_features(int ordinal);

// Each thread has its own entries, so a launch takes no lock.
template <class T, T (*kQuery)(int)>
T get_cached() {
  const int ordinal = get_current_ordinal();
  thread_local std::unordered_map<int, T> cache;
  const auto found = cache.find(ordinal);
  return found != cache.end() ? found->second : cache[ordinal] = kQuery(ordinal);
}

inline Device current_device() { return get_cached<Device, query_device>(); }
inline uint32_t compiled_features() { return get_cached<uint32_t, query_features>(); }

}  // namespace jsr::gpu
