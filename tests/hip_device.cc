// Prints what the arch layer makes of a mock HIP runtime's devices.
#include "gpu/arch/hip_device.h"

#include <cstdio>

#include "gpu/arch/device_cache.h"

// An MI300A, an MI210, a Radeon RX 7900 XTX and a gfx1250.
constexpr struct {
  int major, minor, wave_size, multiprocessor_count, xcc_count;
} kDevices[] = {{9, 4, 64, 228, 6}, {9, 0, 64, 110, 1}, {11, 0, 32, 48, 1}, {12, 5, 32, 256, 1}};
int current_ordinal, query_count;

int hipGetDevice(int* ordinal) { return *ordinal = current_ordinal, 0; }
const char* hipGetErrorString(int) { return "mock error"; }

int hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int ordinal) {
  const auto& device = kDevices[ordinal];
  ++query_count;
  *value = attribute == hipDeviceAttributeComputeCapabilityMajor   ? device.major
           : attribute == hipDeviceAttributeComputeCapabilityMinor ? device.minor
           : attribute == hipDeviceAttributeWarpSize               ? device.wave_size
           : attribute == hipDeviceAttributeNumberOfXccs           ? device.xcc_count
                                                                   : device.multiprocessor_count;
  return 0;
}

uint32_t jsr::gpu::query_features(int) { return 0; }

int main() {
  for (current_ordinal = 0; current_ordinal < 4; ++current_ordinal) {
    const jsr::gpu::Device device = jsr::gpu::current_device();
    std::printf("%u %u %u\n", device.wave_size, device.compute_units, device.die_count);
  }
  query_count = current_ordinal = 0;
  jsr::gpu::current_device();
  std::printf("%d\n", query_count);
}
