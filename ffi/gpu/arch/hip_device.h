// The properties of an AMD GPU, from the HIP runtime. This is host code.
#pragma once

#include <stdexcept>
#include <string>

#include "gpu/arch/hip_runtime.h"
#include "gpu/launch.h"

namespace jsr::gpu {

inline void check(int status) {
  if (status != 0) throw std::runtime_error(std::string("HIP error: ") + hipGetErrorString(status));
}

inline Device query_device(int ordinal) {
  const auto get_attribute = [&](hipDeviceAttribute_t attribute) -> uint32_t {
    int value;
    check(hipDeviceGetAttribute(&value, attribute, ordinal));
    return value;
  };
  const uint32_t version = 10 * get_attribute(hipDeviceAttributeComputeCapabilityMajor) +
                           get_attribute(hipDeviceAttributeComputeCapabilityMinor);
  // On RDNA, HIP counts workgroup processors of two compute units each. On gfx125x it does not.
  const bool is_rdna = version >= 100 && version < 125;
  // Only MI300 and MI350 remap workgroups. A runtime that lacks the attribute leaves the 1.
  int die_count = 1;
  if (version == 94 || version == 95)
    hipDeviceGetAttribute(&die_count, hipDeviceAttributeNumberOfXccs, ordinal);
  return {get_attribute(hipDeviceAttributeWarpSize),
          get_attribute(hipDeviceAttributeMultiprocessorCount) << is_rdna,
          die_count > 0 ? uint32_t(die_count) : 1};
}

inline int get_current_ordinal() {
  int ordinal;
  check(hipGetDevice(&ordinal));
  return ordinal;
}

}  // namespace jsr::gpu
