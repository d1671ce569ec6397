// The entry points of the GPU kernels. They throw when a launch fails.
#pragma once

#include <cstdint>

namespace jsr {

struct SpmmArgs;
struct EntryTilesArgs;
struct SddmmArgs;
struct PairArgs;
struct BlockSpmmArgs;
struct BlockSddmmArgs;
struct PrunedSpmmArgs;
struct SpgemmArgs;
struct DensifyArgs;

namespace gpu {

using Stream = void*;

struct Device {
  uint32_t wave_size, compute_units, die_count;
};

Device get_device(int ordinal);

void launch(Stream stream, const SpmmArgs& args);
void launch(Stream stream, const EntryTilesArgs& args);
void launch(Stream stream, const BlockSpmmArgs& args);
void launch(Stream stream, const BlockSddmmArgs& args);
void launch(Stream stream, const PrunedSpmmArgs& args);
void launch(Stream stream, const SpgemmArgs& args);
void launch(Stream stream, const DensifyArgs& args);
void launch(Stream stream, const SddmmArgs& args);
void launch(Stream stream, const PairArgs& args);

}  // namespace gpu
}  // namespace jsr
