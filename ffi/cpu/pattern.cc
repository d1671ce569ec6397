#include "cpu/pattern.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <vector>

#include "common/buffers.h"
#include "common/targets.h"

namespace jsr::cpu {
namespace {

struct Run {
  const int32_t *first, *last;

  const int32_t* begin() const { return first; }
  const int32_t* end() const { return last; }
};

Run row_of(const RowsView& m, uint32_t row) {
  const uint32_t begin = min<uint32_t>(m.indptr[row], m.nse);
  return {m.indices + begin, m.indices + std::clamp<uint32_t>(m.indptr[row + 1], begin, m.nse)};
}

// Zeros. calloc leaves untouched the pages of columns that never occur.
template <class T>
using Zeros = std::unique_ptr<T[], void (*)(void*)>;

template <class T>
Zeros<T> zeros(size_t count) {
  Zeros<T> memory(static_cast<T*>(std::calloc(count, sizeof(T))), std::free);
  if (!memory) throw std::bad_alloc();
  return memory;
}

// Sorts distinct columns, by way of a bit for each column and a bit for each word of those.
class Sorter {
 public:
  explicit Sorter(uint32_t cols)
      : bits_(zeros<uint64_t>(cols / 64 + 1)), words_(zeros<uint64_t>(cols / kSpan + 1)) {}

  void sort(int32_t* cols, size_t count) {
    if (count <= kFew) return std::sort(cols, cols + count);
    uint32_t first = UINT32_MAX, last = 0;
    for (const uint32_t col : Run{cols, cols + count})
      first = min(first, col / kSpan), last = max(last, col / kSpan);
    if (last - first > count) return std::sort(cols, cols + count);

    uint64_t *bits = bits_.get(), *words = words_.get();
    for (const uint32_t col : Run{cols, cols + count}) {
      bits[col / 64] |= uint64_t{1} << col % 64;
      words[col / kSpan] |= uint64_t{1} << col / 64 % 64;
    }
    for (uint32_t span = first; span <= last; ++span) {
      for (uint64_t used = std::exchange(words[span], 0); used; used &= used - 1) {
        const uint32_t word = span * 64 + __builtin_ctzll(used);
        for (uint64_t own = std::exchange(bits[word], 0); own; own &= own - 1)
          *cols++ = word * 64 + __builtin_ctzll(own);
      }
    }
  }

 private:
  static constexpr uint32_t kFew = 16, kSpan = 64 * 64;
  Zeros<uint64_t> bits_, words_;
};

// The union of some runs of columns, by way of a byte for each column.
class Union {
 public:
  explicit Union(uint32_t cols)
      : cols_(cols), marks_(zeros<uint8_t>(size_t{cols} + 8)), sorter_(cols) {}

  // The columns that occur. Unless they are `wanted`, only their number is right.
  Run of(const std::vector<Run>& runs, bool wanted) {
    uint64_t total = 0;
    for (const Run& run : runs) total += run.last - run.first;
    if (const size_t room = min<uint64_t>(total, cols_) + 8; found_.size() < room)
      found_.resize(room);
    // Reading eight marks costs much less than listing and sorting one column.
    const bool merges = runs.size() == 2 && ascends(runs[0]) && ascends(runs[1]);
    const size_t count = merges               ? merge(runs[0], runs[1])
                         : total > cols_ / 16 ? scan(runs, wanted)
                                              : list(runs, wanted);
    return {found_.data(), found_.data() + count};
  }

 private:
  // Whether the run is sorted, with no duplicates and no padding.
  bool ascends(Run run) const {
    int32_t before = -1;
    bool rises = true;
    for (const int32_t col : run) rises &= col > std::exchange(before, col);
    return rises && before < int64_t{cols_};
  }

  // A row of a sum. Unlike std::set_union, this has no branch on the order of the columns.
  size_t merge(Run a, Run b) {
    int32_t* found = found_.data();
    while (a.first < a.last && b.first < b.last) {
      const int32_t left = *a.first, right = *b.first;
      *found++ = min(left, right);
      a.first += left <= right;
      b.first += right <= left;
    }
    return std::copy(b.first, b.last, std::copy(a.first, a.last, found)) - found_.data();
  }

  size_t scan(const std::vector<Run>& runs, bool wanted) {
    uint8_t* marks = marks_.get();
    int32_t* found = found_.data();
    const uint32_t cols = cols_;
    for (const Run run : runs) {
#pragma GCC unroll 4
      for (const uint32_t col : run) {
        if (col < cols) marks[col] = 1;
      }
    }
    size_t count = 0;
    for (uint32_t first = 0; first < cols; first += 8) {
      uint64_t eight;
      std::memcpy(&eight, marks + first, 8);
      if (!wanted) {
        count += eight * 0x0101010101010101 >> 56;
      } else if (eight) {
        for (uint32_t col = first; col < first + 8; ++col) {
          found[count] = col;
          count += marks[col];
        }
      }
    }
    std::memset(marks, 0, cols);
    return count;
  }

  size_t list(const std::vector<Run>& runs, bool wanted) {
    uint8_t* marks = marks_.get();
    int32_t* found = found_.data();
    const uint32_t cols = cols_;
    size_t count = 0;
    for (const Run run : runs) {
      for (const uint32_t col : run) {
        if (col >= cols) continue;
        found[count] = col;
        count += !std::exchange(marks[col], 1);
      }
    }
    for (size_t i = 0; i < count; ++i) marks[found[i]] = 0;
    if (wanted) sorter_.sort(found, count);
    return count;
  }

  uint32_t cols_;
  Zeros<uint8_t> marks_;
  Sorter sorter_;
  std::vector<int32_t> found_;
};

}  // namespace

int64_t find_pattern(RowsView a, RowsView b, RowsView c, uint32_t cols, int32_t* indptr,
                     int32_t* indices, int64_t room) {
  constexpr int64_t kTooMany = int64_t{INT32_MAX} + 1;
  Union columns(cols);
  std::vector<Run> runs;
  int64_t count = 0;
  indptr[0] = 0;
  for (uint32_t row = 0; row < a.rows; ++row) {
    if (count < kTooMany) {
      runs.assign(1, row_of(c, row));
      for (const uint32_t k : row_of(a, row)) {
        if (k < b.rows) runs.push_back(row_of(b, k));
      }
      const Run found = columns.of(runs, count < room);
      const int64_t length = found.last - found.first;
      if (count < room) std::copy_n(found.first, min(length, room - count), indices + count);
      count += length;
    }
    indptr[row + 1] = min(count, room);
  }
  std::fill(indices + min(count, room), indices + room, -1);
  return min(count, kTooMany);
}

namespace {

using Buffer = ffi::AnyBuffer;

// Sizes are clipped to INT32_MAX.
ffi::Error pattern_handler(Buffer a_indptr, Buffer a_indices, Buffer b_indptr, Buffer b_indices,
                           Buffer c_indptr, Buffer c_indices, ffi::Result<Buffer> indptr,
                           ffi::Result<Buffer> indices, ffi::Result<Buffer> size, int32_t cols) {
  return guarded([&] {
    const Viewer viewer(*indptr, 1);
    const Batch& batch = viewer.batch();
    const Walk a = viewer.rows(a_indptr, a_indices, 0), b = viewer.rows(b_indptr, b_indices, cols),
               c = viewer.rows(c_indptr, c_indices, cols),
               out = viewer.rows(*indptr, *indices, cols);
    const Operand sizes = viewer.index_vector(*size, 1, "the size");
    require(a.rows == out.rows && c.rows == out.rows && cols >= 0, "the shapes", "disagree");
    for (uint32_t item = 0; item < batch.count; ++item) {
      const auto at = [&](const Operand& x) { return batch.item<int32_t>(x, item); };
      const auto rows = [&](const Walk& m) {
        return RowsView{at(m.indptr), at(m.indices), m.rows, m.nse};
      };
      const int64_t count =
          find_pattern(rows(a), rows(b), rows(c), cols, at(out.indptr), at(out.indices), out.nse);
      *at(sizes) = min<int64_t>(count, INT32_MAX);
    }
  });
}

XLA_FFI_DEFINE_HANDLER(kPattern, pattern_handler,
                       ffi::Ffi::Bind()
                           .Arg<Buffer>()
                           .Arg<Buffer>()
                           .Arg<Buffer>()
                           .Arg<Buffer>()
                           .Arg<Buffer>()
                           .Arg<Buffer>()
                           .Ret<Buffer>()
                           .Ret<Buffer>()
                           .Ret<Buffer>()
                           .Attr<int32_t>("cols"));

const Offer kOffer({{"pattern_v1", kPattern}});

}  // namespace
}  // namespace jsr::cpu
