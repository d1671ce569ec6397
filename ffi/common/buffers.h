// Turns XLA's buffers into views, checking every shape and dtype that a kernel relies on.
#pragma once

#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/entries.h"
#include "xla/ffi/api/ffi.h"

namespace jsr {

namespace ffi = xla::ffi;

inline void require(bool holds, const char* name, const char* problem) {
  if (!holds) throw std::invalid_argument(std::string(name) + " " + problem);
}

// Runs the body of a handler, which no exception may leave.
template <class F>
ffi::Error guarded(F body) {
  try {
    body();
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string("jax_sparse_rocm: ") + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string("jax_sparse_rocm: ") + error.what());
  }
}

// Throws for a type that no kernel has.
Dtype dtype_of(ffi::DataType type, const char* name);

// Whether kernels that compute in `sums` can read and write `stored`.
bool can_store(Dtype sums, Dtype stored);

// A buffer, or a segment of its last axis. A plan is one buffer that holds several index vectors.
struct Buffer : ffi::AnyBuffer {
  Buffer(ffi::AnyBuffer whole, int64_t start = 0, int64_t length = -1)
      : ffi::AnyBuffer(whole), start(start), length(length) {}

  bool is_segment() const { return length >= 0; }

  int64_t start, length;
};

// The length of the axis that lies `back` places before the last.
uint32_t extent(const Buffer& buffer, size_t back, const char* name);

// Views the operands of one call. Each has the result's batch axes, in full or with length 1.
class Viewer {
 public:
  Viewer(ffi::AnyBuffer result, size_t item_rank);

  const Batch& batch() const { return batch_; }
  Operand vector(const Buffer& buffer, int64_t length, const char* name) const;
  Operand index_vector(const Buffer& buffer, int64_t length, const char* name) const;
  Dense matrix(const Buffer& buffer, int64_t rows, int64_t cols, bool transposed, const char* name,
               bool may_broadcast = false) const;
  // A walk with neither schedule nor positions.
  Walk rows(const Buffer& indptr, const Buffer& indices, uint32_t cols) const;

 private:
  Operand operand(const Buffer& buffer, size_t item_rank, const char* name) const;

  ffi::AnyBuffer::Dimensions shape_;
  Batch batch_{};
};

// The operands that a call may lack. Bit i of `present` says whether the i-th is among `buffers`.
class Optionals {
 public:
  // `segments` has a start and a length for each of `buffers`.
  Optionals(ffi::RemainingArgs buffers, int32_t present, ffi::Span<const int64_t> segments)
      : buffers_(buffers), present_(present), segments_(segments) {}
  std::optional<Buffer> next();

 private:
  ffi::RemainingArgs buffers_;
  int32_t present_;
  ffi::Span<const int64_t> segments_;
  size_t taken_ = 0;
};

struct ActivationAttrs {
  int32_t code;
  double p, q;
};

// Takes alpha, beta, c, bias and the gate from `terms`. They are laid out as the result is.
Epilogue view_epilogue(const Viewer& viewer, Optionals& terms, ActivationAttrs activation,
                       int64_t rows, int64_t cols, bool transposed, Dtype sums);

}  // namespace jsr
