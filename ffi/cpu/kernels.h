// The CPU kernels as the handlers see them: one table for each SIMD level.
#pragma once

#include "common/blocks.h"
#include "common/pruned.h"
#include "cpu/chunks.h"

namespace jsr::cpu {

// Some batch items, the same chunk of each, and the columns of the result to compute.
struct Task {
  Range items;
  Chunking chunking;
  uint32_t chunk;
  Range columns;
};

// A 2:4 task has at most kPrunedSide rows and columns. Four rows of b over kPrunedSpan depths stay
// in the first cache.
constexpr uint32_t kPrunedSide = 32, kPrunedSpan = 1024;
// With a row-major b it has this many rows and columns, which repay copying b to the stack.
constexpr uint32_t kPrunedRows = 256, kPrunedColumns = 64;
// A transposed matrix is expanded once for as many columns, and has so many sums in the first
// cache.
constexpr uint32_t kPrunedSums = 8192;

// The rows in a task of a transposed 2:4 matrix. The more there are, the longer the runs it reads.
JSR_FN uint32_t pruned_panel(uint32_t n) {
  return kPrunedSums / (n <= 16 ? 16 : n <= 32 ? 32 : kPrunedColumns);
}

// Rows of elements of `size` bytes. The pitch counts elements.
struct Rows {
  char* data;
  size_t pitch, size;

  JSR_FN Rows from(size_t row, size_t col) const {
    return {data + (row * pitch + col) * size, pitch, size};
  }
};

struct Kernels {
  // Of a cut row, chunk c leaves its start or middle in piece 2c + 1, or its end in piece 2c.
  void (*spmm)(const SpmmArgs&, const Task&);
  // Finishes the cut row that ends in the task's chunk, if there is one.
  void (*join_pieces)(const SpmmArgs&, const Task&);
  void (*sddmm)(const SddmmArgs&, const Task&);
  void (*block_spmm)(const BlockSpmmArgs&, const Task&);
  void (*pruned_spmm)(const PrunedSpmmArgs&, uint32_t item, Range rows, Range columns);
  void (*transpose)(Rows from, Rows to, size_t rows, size_t cols);
};

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

}  // namespace jsr::cpu
