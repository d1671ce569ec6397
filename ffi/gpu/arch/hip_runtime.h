// The few declarations of the HIP runtime that we use, as hip_runtime_api.h of HIP 7 has them.
// The symbols stay undefined in the module, and bind to the runtime that JAX's plugin has loaded.
#pragma once

#include <cstddef>
#include <cstdint>

struct dim3 {
  uint32_t x, y, z;
};

enum hipDeviceAttribute_t {
  hipDeviceAttributeComputeCapabilityMajor = 23,
  hipDeviceAttributeComputeCapabilityMinor = 61,
  hipDeviceAttributeMultiprocessorCount = 63,
  hipDeviceAttributeWarpSize = 87,
  hipDeviceAttributeNumberOfXccs = 10018,
};

struct hipFuncAttributes {
  int binaryVersion, cacheModeCA;
  size_t constSizeBytes, localSizeBytes;
  int maxDynamicSharedSizeBytes, maxThreadsPerBlock, numRegs, preferredShmemCarveout, ptxVersion;
  size_t sharedSizeBytes;
};

extern "C" {
int hipFuncGetAttributes(hipFuncAttributes* attributes, const void* kernel);
int hipGetDevice(int* device);
int hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device);
const char* hipGetErrorString(int status);
int hipLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared_bytes,
                    void* stream);
}
