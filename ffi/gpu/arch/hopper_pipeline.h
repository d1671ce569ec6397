// The pipeline of register_pipeline.h on Hopper's copy engine (TMA). One extra wave keeps a ring of
// stages full, and runs ahead into the next tile while the others store theirs.
#pragma once

#include <cuda.h>

#include "gpu/arch/register_pipeline.h"

namespace jsr::gpu {

constexpr bool kMayHaveCopyEngine = true;
constexpr uint32_t kMaxLaneSums = 128;

struct Source {
  CUtensorMap map;
  Matrices matrices;
  bool whole;  // One copy brings all panels of a tile.
};

template <class Tile>
Source describe(const Matrices& m, uint32_t features) {
  Source source{{}, m, m.cols % Tile::kPanelCols == 0};
  if (!(features & kCopyEngine)) return source;
  static const auto encode = [] {
    void* function;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                           cudaEnableDefault));
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  constexpr uint64_t kSize = sizeof(typename Tile::T);
  const uint32_t panels = source.whole ? m.cols / Tile::kPanelCols : 1;
  const cuuint64_t dims[] = {m.cols / panels, m.rows, panels, m.items};
  const cuuint64_t strides[] = {m.cols * kSize, Tile::kRowBytes, m.cols * kSize * m.rows};
  const cuuint32_t box[] = {Tile::kPanelCols, Tile::kRows, source.whole ? Tile::kPanels : 1u, 1};
  const cuuint32_t ones[] = {1, 1, 1, 1};
  const CUresult status =
      encode(&source.map,
             kSize == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
             : kSize == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                          : CU_TENSOR_MAP_DATA_TYPE_UINT32,
             4, const_cast<void*>(m.data), dims, strides, box, ones, CU_TENSOR_MAP_INTERLEAVE_NONE,
             Tile::kRowBytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
             : Tile::kRowBytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
             : Tile::kRowBytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                     : CU_TENSOR_MAP_SWIZZLE_NONE,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw std::runtime_error("CUDA error " + std::to_string(status) + " in describing a tile");
  return source;
}

#if defined(JSR_HOPPER)

// Shared memory holds 1 KiB of barriers, the extra bytes, the scratch and then the stages.
template <class K, bool kIsMultiplier>
class EnginePipeline {
 public:
  static constexpr bool kMultiplies = kIsMultiplier;

  JSR_FN explicit EnginePipeline(uint32_t stages) : stages_(stages) {}

  JSR_FN uint32_t extra() const { return 1024; }
  JSR_FN uint32_t scratch() const { return extra() + K::kExtraBytes; }

  JSR_FN void publish() const {
    // Warpgroups that drift apart hide each other's waits.
    constexpr bool kApart = K::kInWarpgroups && K::kWavesDown == K::kWaves;
    if constexpr (K::kInWarpgroups) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    if (kApart && thread_id() >= 128) {
      asm volatile("bar.sync 2, 128;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, %0;" ::"n"(kApart ? 128 : 32 * K::kWaves) : "memory");
    }
  }

  template <class Sources, class Corners, class Multiply>
  JSR_FN void stream(Sources sources, uint32_t steps, Corners corners, Multiply multiply) {
    JSR_NO_UNROLL
    for (uint32_t step = 0; step < steps; ++step) {
      const uint32_t full = shared_address(shared_memory()) + 16 * stage_, empty = full + 8;
      const uint32_t stage = scratch() + K::kScratchBytes + stage_ * K::kStageBytes;
      if constexpr (kMultiplies) {
        wait(full, phase_);
        multiply(stage);
        __syncwarp();
        if (thread_id() % 32 == 0)
          asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(empty) : "memory");
      } else {
        const auto all = corners(step);
        wait(empty, phase_ ^ 1);
        if (is_elected()) {
          asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(full),
                       "n"(K::kCopiedBytes)
                       : "memory");
          K::for_each_tile(stage,
                           [&](auto tile, int i) { copy(tile, sources(i), all.at[i], full); });
        }
        __syncwarp();
      }
      if (++stage_ == stages_) stage_ = 0, phase_ ^= 1;
    }
  }

 private:
  static JSR_FN bool is_elected() {
    uint32_t elected;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.u32 %0, 1, 0, p;\n}"
                 : "=r"(elected));
    return elected;
  }

  static JSR_FN void wait(uint32_t barrier, uint32_t phase) {
    asm volatile(
        "{\n.reg .pred p;\nAGAIN:\nmbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
        "@!p bra AGAIN;\n}" ::"r"(barrier),
        "r"(phase)
        : "memory");
  }

  template <class Tile>
  static JSR_FN void copy(Tile tile, const Source& source, Corner corner, uint32_t barrier) {
    const auto box = [&](int panel, uint32_t col, uint32_t first_panel) {
      asm volatile(
          "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
          " [%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(shared_memory()) +
                                                       tile.start + panel * Tile::kPanelBytes),
          "l"(&source.map), "r"(col), "r"(corner.row), "r"(first_panel), "r"(corner.item),
          "r"(barrier)
          : "memory");
    };
    if (source.whole) return box(0, 0, corner.col / Tile::kPanelCols);
    JSR_NO_UNROLL
    for (int p = 0; p < Tile::kPanels; ++p) box(p, corner.col + p * Tile::kPanelCols, 0);
  }

  uint32_t stages_, stage_ = 0, phase_ = 0;
};

template <class K, class Body>
JSR_FN void run_pipeline(uint32_t stages, const Source* sources, Body body) {
  if (thread_id() == 32 * K::kWaves) {
    K::for_each_tile(
        0, [&](auto, int i) { asm volatile("prefetch.tensormap [%0];" ::"l"(&sources[i].map)); });
  }
  if (thread_id() < 2 * stages) {
    asm volatile(
        "mbarrier.init.shared::cta.b64 [%0], %1;\nfence.mbarrier_init.release.cluster;" ::"r"(
            shared_address(shared_memory()) + 8 * thread_id()),
        "r"(thread_id() % 2 ? K::kWaves : 1)
        : "memory");
  }
  barrier();
  // The shuffle tells the compiler that whole waves take each branch.
  if (shuffle_word(thread_id() / 32, 0) == K::kWaves) {
    body(EnginePipeline<K, false>(stages));
  } else {
    body(EnginePipeline<K, true>(stages));
  }
}

#else

template <class K, class Body>
JSR_FN void run_pipeline(uint32_t, const Source*, Body body) {
  body(RegisterPipeline<K>{});
}

#endif

}  // namespace jsr::gpu
