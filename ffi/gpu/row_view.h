// What the loops over a walk read of their arguments.
//
// A GPU fetches arguments in lines of 64 bytes as they are first used, and a small product would
// spend a fifth of its time on that. So a launch starts with a copy of these, side by side.
#pragma once

#include "gpu/fill_nan.h"
#include "gpu/schedule.h"
#include "gpu/strip.h"

namespace jsr::gpu {

struct RowView {
  WalkItem walk;
  const void *values, *b;
  void* plain;  // the result, if it is row-major in the operands' type and has no epilogue
  uint32_t rows, cols, n;
  uint32_t b_stride;       // of its rows
  const uint32_t* status;  // may be null
  uint32_t expected_status;
  uint32_t first_panel;  // that grid y starts at

  JSR_FN bool is_valid() const { return !status || *status == expected_status; }
};

// Of the first item.
inline RowView view_of(const SpmmArgs& a, uint32_t first_panel = 0) {
  const bool is_plain =
      !a.epilogue.active && a.out.dtype == a.b.dtype && (!a.out_transposed || a.n == 1);
  return {WalkItem(a.walk, NoBatch(), 0),
          a.values.data,
          a.b.data,
          is_plain ? a.out.data : nullptr,
          a.walk.rows,
          a.walk.cols,
          a.n,
          uint32_t(a.b.row_stride),
          static_cast<const uint32_t*>(a.status.words.data),
          a.status.expected,
          first_panel};
}

template <class K, class Launch, class T = typename K::T>
JSR_FN RowView view_of(const Launch& launch, uint32_t item) {
  RowView view = launch.view;
  if constexpr (K::kBatched) {
    const SpmmArgs& a = launch.args;
    view.walk = WalkItem(a.walk, a.batch, item);
    view.values = a.batch.item<T>(a.values, item), view.b = a.batch.item<T>(a.b, item);
    view.status = a.batch.item<uint32_t>(a.status.words, item);
  }
  return view;
}

template <class K, class Launch>
JSR_FN ReaderOf<K> b_of(const Launch& launch, const RowView& view,
                        Columns<K::V, K::kPacked> columns) {
  return {static_cast<const typename K::T*>(view.b), K::kOneColumn ? 1 : view.b_stride,
          uint32_t(launch.args.b.col_stride), columns};
}

}  // namespace jsr::gpu
