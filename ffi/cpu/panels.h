// Packs b into narrow panels of columns, each of which stays in a core's own cache.
#pragma once

#include <bitset>
#include <cstring>

#include "common/entries.h"
#include "cpu/levels.h"
#include "cpu/parallel.h"

namespace jsr::cpu {

// Whether neighbouring rows mostly use the same columns. Then b is in the first cache as it lies.
inline bool reuses_columns(const SpmmArgs& a) {
  constexpr uint32_t kWindows = 4, kWindow = 256, kBits = 1 << 14;
  const WalkItem walk(a.walk, a.batch, 0);
  const uint64_t used = walk.start(a.walk.rows);
  size_t seen = 0, distinct = 0;
  for (uint32_t window = 0; window < kWindows; ++window) {
    std::bitset<kBits> columns;
    const uint64_t first = used * (2 * window + 1) / (2 * kWindows);
    for (uint64_t e = first; e < min(first + kWindow, used); ++e, ++seen)
      columns.set(walk.indices[e] % kBits);
    distinct += columns.count();
  }
  // Meshes measured under a half, and graphs and pruned weights over three quarters.
  return 3 * distinct < 2 * seen;
}

// The start of the scratch holds the panels of one round. Its remaining rows are for cut rows.
// _kernels/cpu.py sizes it. A copy of all of b would often be fresh memory, and pay for page
// faults.
class Panels {
 public:
  explicit Panels(const SpmmArgs& a)
      : a_(a),
        size_(byte_size(a.b.dtype)),
        width_(kRowBytes / size_),
        round_(std::min<uint64_t>(
            a.n, width_ * std::max<uint64_t>(kRoundBytes / kRowBytes / std::max(a.k, 1u), 1))) {}

  bool fit() const { return a_.batch.count == 1 && scratch_rows() <= a_.pieces; }
  uint32_t width() const { return width_; }
  uint32_t round() const { return round_; }
  uint32_t spare_pieces() const { return a_.pieces - scratch_rows(); }

  void pack(xla::ffi::ThreadPool pool, Range columns) const {
    constexpr uint32_t kRows = 1024;  // about 10 us, which is what it costs to wake a thread
    const uint64_t across = (columns.end - columns.begin - 1) / width_ + 1,
                   down = (a_.k + kRows - 1) / kRows;
    const Rows b{static_cast<char*>(a_.b.data), a_.b_transposed ? a_.k : a_.n, size_};
    parallel_for(pool, across * down, [&](uint64_t i) {
      const uint32_t row = i % down * kRows, col = columns.begin + i / down * width_;
      const uint32_t rows = std::min(kRows, a_.k - row);
      const Rows to = panel(col).from(row, 0);
      if (a_.b_transposed) return kernels().transpose(b.from(col, row), to, rows, to.pitch);
      const auto copy = [rows, to, from = b.from(row, col)](auto bytes) {
        for (uint32_t j = 0; j < rows; ++j)
          std::memcpy(to.from(j, 0).data, from.from(j, 0).data, bytes);
      };
      // A length that the compiler knows saves a call for each row.
      if (to.pitch == width_) return copy(std::integral_constant<size_t, kRowBytes>{});
      copy(to.pitch * size_);
    });
  }

  // The product as a task sees it whose columns are the panel that starts at `col`.
  SpmmArgs at(uint32_t col) const {
    SpmmArgs own = a_;
    const Rows rows = panel(col);
    own.b.data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(rows.data) - col * size_);
    own.b.row_stride = rows.pitch;
    own.partials.data = static_cast<char*>(a_.partials.data) + scratch_rows() * row_bytes();
    return own;
  }

 private:
  // Two cache lines a row measured best: one has too little work for each entry. A round of small
  // panels is long enough to repay the wait at its end, and for threads to keep to their own.
  static constexpr uint32_t kRowBytes = 128, kRoundBytes = 2 << 20;

  uint64_t row_bytes() const { return uint64_t{std::max(a_.n, 1u)} * byte_size(a_.sums); }

  uint64_t scratch_rows() const {
    return (uint64_t{round_} * a_.k * size_ + row_bytes() - 1) / row_bytes();
  }

  Rows panel(uint32_t col) const {
    return {static_cast<char*>(a_.partials.data) + size_t{col % round_} * a_.k * size_,
            std::min(width_, a_.n - col), size_};
  }

  const SpmmArgs& a_;
  size_t size_;
  uint32_t width_, round_;
};

}  // namespace jsr::cpu
