// The arguments of the entry kernels, which serve CSR, CSC and COO.
// No kernel may trust what an index array holds: whatever is out of range counts as padding.
#pragma once

#include <initializer_list>
#include <utility>

#include "common/epilogue.h"
#include "common/status.h"
#include "common/views.h"

namespace jsr {

// A schedule lists the rows by length class, longest first. Class c holds the rows of at most
// 2^(31 - c) entries that no later class takes. Its kClasses + 1 bounds precede the rows.
constexpr int kClasses = 30;

// A row-compressed walk over the entries of a rows x cols matrix. Built by _plans/entries.py.
struct Walk {
  Operand indptr, indices, schedule;
  Operand positions;  // where each entry's value lies; absent when they lie in walk order
  uint32_t rows, cols, nse;
};

struct Range {
  uint32_t begin, end;
};

// Where the values of one batch item lie.
struct Positions {
  const uint32_t* positions;  // null when they lie in the order of the entries
  uint32_t nse;

  JSR_FN uint32_t position(uint32_t entry) const {
    return positions ? min(positions[entry], nse - 1) : entry;
  }
};

// The walk of one batch item.
struct WalkItem : Positions {
  const uint32_t *indptr, *indices, *schedule;

  template <class B>
  JSR_ANYWHERE WalkItem(const Walk& walk, const B& batch, uint32_t index)
      : Positions{batch.template item<uint32_t>(walk.positions, index), walk.nse},
        indptr(batch.template item<uint32_t>(walk.indptr, index)),
        indices(batch.template item<uint32_t>(walk.indices, index)),
        schedule(batch.template item<uint32_t>(walk.schedule, index)) {}

  JSR_FN uint32_t start(uint32_t row) const { return min(indptr[row], nse); }

  JSR_FN Range entries(uint32_t row) const {
    const uint32_t begin = start(row);
    return {begin, max(begin, start(row + 1))};
  }
};

// The entries of a rows x cols matrix, one by one and sorted by row.
struct Sample {
  Operand row, col, positions;
  uint32_t rows, cols, nse;
};

struct Coordinates {
  uint32_t row, col;
};

// The sample of one batch item.
struct SampleItem : Positions {
  const uint32_t *row, *col;

  template <class B>
  JSR_ANYWHERE SampleItem(const Sample& sample, const B& batch, uint32_t index)
      : Positions{batch.template item<uint32_t>(sample.positions, index), sample.nse},
        row(batch.template item<uint32_t>(sample.row, index)),
        col(batch.template item<uint32_t>(sample.col, index)) {}

  JSR_FN Coordinates at(uint32_t entry) const { return {row[entry], col[entry]}; }
};

// out[m, n] = epilogue(A @ b[k, n]), in any family
struct ProductArgs {
  Batch batch;
  Operand values;
  Dense b, out;
  uint32_t m, n, k;
  bool b_transposed, out_transposed;
  // Scratch for sums that are cut between workers: n of them for each of `pieces`, which may be
  // zero.
  uint32_t pieces;
  Dense partials;
  Dtype sums;
  Precision precision;
  Epilogue epilogue;
  Status status;
};

// The same product with `out` and the terms as they lie in memory: n x m if they are transposed.
inline ProductArgs as_stored(ProductArgs a) {
  Epilogue& e = a.epilogue;
  for (Dense* m : {&a.out, &e.alpha, &e.beta, &e.c, &e.bias, &e.gate}) {
    if (a.out_transposed) std::swap(m->row_stride, m->col_stride);
  }
  return a;
}

struct SpmmArgs : ProductArgs {
  Walk walk;
  // A result that is right wherever it is not NaN, or absent. A GPU then computes only the rest.
  Dense draft;
};

// The same on the matrix units, for one matrix.
struct EntryTilesArgs : SpmmArgs {};

// One matrix as a dense one, which is padded with zeros. Duplicates give NaN.
struct DensifyArgs {
  Batch batch;
  Walk walk;
  Operand values;
  Dense out;
};

// Where an SDDMM's results go.
struct Dots {
  Operand out;
  // Scratch for sums over parts of the columns: a float for each entry and each of `spans`, which
  // may be zero.
  float* partials;
  uint32_t spans;
};

// An SpMM, and with it the SDDMM of x[m, n] and b.
struct PairArgs : SpmmArgs {
  Dense x;
  Dots dots;
};

// out[entry] = x[row, :] . y[col, :] for x[m, n] and y[k, n], and zero for padding
struct SddmmArgs : Dots {
  Batch batch;
  Sample sample;
  Dense x, y;
  uint32_t m, n, k;
  bool x_transposed, y_transposed;
  Dtype sums;
  Precision precision;
  Status status;
  Operand indptr, schedule;  // of the sample's walk, or absent
};

}  // namespace jsr
