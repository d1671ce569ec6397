// The arguments of the 2:4 kernels.
//
// The stored matrix W has rows of `width`, a multiple of 16, and keeps two of each four elements.
// values[row][width / 2] are those, and marks[width / 16][row] their places in their groups: two
// bits each, the lowest first.
#pragma once

#include "common/entries.h"

namespace jsr {

// out[m, n] = epilogue(A @ b[k, n]), where A is W or its transpose
struct PrunedSpmmArgs : ProductArgs {
  Operand marks;
  bool transposed;

  uint32_t stored_rows() const { return transposed ? k : m; }
  uint32_t width() const { return transposed ? m : k; }
};

}  // namespace jsr
