// Offers a back end's handlers to ctypes.
#include "common/targets.h"

#include "common/launch_log.h"

// The target at `index`, or one with no name past the last.
extern "C" jsr::Target test_target(size_t index) {
  const std::vector<jsr::Target> all = jsr::targets();
  return index < all.size() ? all[index] : jsr::Target{};
}

// The result is valid until the next call.
extern "C" const char* reset_launch_log(bool is_enabled) {
  static std::string lines;
  return (lines = jsr::LaunchLog::reset(is_enabled)).c_str();
}
