// The layer between the kernels and a GPU. Include it first. Each implementation provides:
//
// Macros     JSR_FN marks a device function and JSR_ARGS(Type) a kernel's one parameter.
//            JSR_KERNEL(threads, blocks) marks a kernel with at most that many threads in a
//            workgroup, of which a compute unit should hold that many.
//            JSR_TILE_KERNEL(waves, blocks) is the same for a kernel that runs a pipeline.
// Device     wave_size, thread_id, block_threads, block_id, grid_size, shared_memory, barrier,
//            wave_barrier, shuffle_word, ballot, count_bits, load_readonly, prefetch,
//            half_to_float, float_to_half, float_to_bfloat16, pack_bfloat16, fast_exp2, fast_divide
// Matrices   A Fragment<T> is a wave's 16 lines of 16 depths, and Sums<A> its 16 x 16 results.
//            fragment_place and sum_place say which of them a lane holds: the lane sets some bits
//            of the place and the element others. A fragment of y holds the places that
//            right_place turns those into. has(Unit) says which of these there are:
//              multiply_fragments   adds x[i][k] * y[j][k] to sums[i][j]
//              multiply_float32     the same for floats, and multiply_tf32 for rounded ones
//              multiply_pruned      the same for 32 depths of which x keeps half, as load_marks
//                                   reads them; pruned_place deals them to two fragments of y
//            With kLoadsFragments, load_whole_fragment reads one in a single instruction. With
//            kHasWarpgroups, multiply_in_warpgroups takes whole tiles from shared memory.
// Pipeline   describe and run_pipeline stream tiles through shared memory; see register_pipeline.h.
//            A lane has registers for kMaxLaneSums of a tile's sums.
// Hints      These return their argument, and steer the use of registers. Loads from
//            reread(parameter) stay below the call. What derives from per_lane(x) stays in vector
//            registers. x is computed before here(x), and what uses it after. held(pointer) is
//            worked out only once; every lane must reach it.
// Host       query_device, current_device, compiled_features, and launch_kernel of a Kernel<Args>
//
// Every lane of a wave must reach each shuffle, ballot and matrix operation, and every thread of a
// workgroup each barrier. Host code cannot know the wave size or the architecture when it is
// compiled: it asks current_device() and compiled_features().
#pragma once

#include <cstddef>
#include <cstdint>

#include "common/launch_log.h"
#include "gpu/launch.h"

namespace jsr::gpu {

// What the code for the current device was compiled with.
enum Feature : uint32_t {
  kMultipass = 1,   // the BF16 multi-pass algorithms
  kCopyEngine = 2,  // a pipeline of several stages, which one extra wave keeps full
};

struct Dims {
  uint32_t x, y, z;
};

struct Launch {
  Dims grid;
  uint32_t threads;
  size_t shared_bytes;
  // For a kernel that lives on the first cache: the workgroups that a compute unit will hold.
  uint32_t resident = 0;
};

// Elements that move in one access of at most 16 bytes.
template <class T, int V>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Pack {
  T at[V];
};

enum class Unit {
  kAny,  // int8 and float16
  kBFloat16,
  kHalfSubnormals,  // The float16 instruction keeps them.
  kFloat32,
  kTf32,
  kMultipass,
  kPruned,
};

// An element of a fragment, or the row and column of a sum.
struct Place {
  uint32_t line, depth;
};

// A stack of row-major matrices in global memory, whose rows are multiples of 16 bytes.
struct Matrices {
  const void* data;
  uint32_t items, rows, cols;
};

// Where a tile starts among them. What lies outside the matrix reads as zero.
struct Corner {
  static constexpr uint32_t kNowhere = 3u << 30;
  uint32_t item, row, col;
};

}  // namespace jsr::gpu

#if defined(JSR_ARCH_HEADER)
#include JSR_ARCH_HEADER
#elif defined(__HIP__)
#include "gpu/arch/amd.h"
#elif defined(__CUDACC__)
#include "gpu/arch/nvidia.h"
#else
#error "Compile the kernels as HIP or as CUDA."
#endif
