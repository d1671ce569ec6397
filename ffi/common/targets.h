// What a back end offers to XLA.
#pragma once

#include <vector>

#include "xla/ffi/api/c_api.h"

namespace jsr {

// The name ends in a version, which changes with the calling convention and with the plans.
struct Target {
  const char* name;
  XLA_FFI_Handler* handler;
};

// Hidden, so that each back end in a process has a list of its own.
__attribute__((visibility("hidden"))) inline std::vector<Target>& targets() {
  static std::vector<Target> all;
  return all;
}

// Each file of handlers defines one of these, which adds its targets when the module loads.
struct Offer {
  explicit Offer(const std::vector<Target>& own) {
    targets().insert(targets().end(), own.begin(), own.end());
  }
};

}  // namespace jsr
