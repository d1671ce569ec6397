// The pattern of a sparse product plus a sparse addend, from the indices alone.
#pragma once

#include <cstdint>

namespace jsr::cpu {

// Compressed rows in any order and with duplicates. What is out of range counts as padding.
struct RowsView {
  const int32_t *indptr, *indices;
  uint32_t rows, nse;
};

// Finds the sorted pattern of a @ b + c, which has a's rows and `cols` columns, and returns its
// size, or INT32_MAX + 1 for any that is larger.
//   indptr[a.rows + 1]   clipped to `room`
//   indices[room]        the first `room` entries, and then -1
int64_t find_pattern(RowsView a, RowsView b, RowsView c, uint32_t cols, int32_t* indptr,
                     int32_t* indices, int64_t room);

}  // namespace jsr::cpu
