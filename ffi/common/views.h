// What kernels see of XLA's buffers. Plain data, passed to GPU kernels by value.
#pragma once

#include "common/types.h"

namespace jsr {

// One buffer, holding an item (a vector or a matrix) for each index of the batch axes that it has.
struct Operand {
  void* data;           // null when the operand is absent
  int64_t item_size;    // in elements
  uint32_t batch_axes;  // bit i is set if it has batch axis i; it is shared along the others
  Dtype dtype;
};

// A matrix operand. A stride of zero broadcasts.
struct Dense : Operand {
  int64_t row_stride, col_stride;
};

// The batch axes of a call that are longer than 1, innermost first.
struct Batch {
  static constexpr int kMaxRank = 8;
  uint32_t count;
  int rank;
  uint32_t size[kMaxRank];

  // Which item of `operand` the product with flat batch index `flat` uses.
  JSR_FN uint32_t index(const Operand& operand, uint32_t flat) const {
    if (__builtin_expect(operand.batch_axes == 0, 1)) return 0;
    return operand.batch_axes + 1 == 1u << rank ? flat : along(operand.batch_axes, flat);
  }

  template <class T>
  JSR_FN T* item(const Operand& operand, uint32_t flat) const {
    T* data = static_cast<T*>(operand.data);
    return operand.batch_axes ? data + index(operand, flat) * operand.item_size : data;
  }

  JSR_FN uint32_t along(uint32_t axes, uint32_t index) const {
    uint32_t own = 0, stride = 1;
    JSR_NO_UNROLL
    for (int i = 0; i < rank; ++i) {
      if (axes >> i & 1) {
        own += index % size[i] * stride;
        stride *= size[i];
      }
      index /= size[i];
    }
    return own;
  }
};

// Stands for a batch of one in kernels that are compiled for it, and costs them no registers.
struct NoBatch {
  static constexpr uint32_t count = 1;

  NoBatch() = default;
  JSR_FN NoBatch(const Batch&) {}

  template <class T>
  JSR_ANYWHERE T* item(const Operand& operand, uint32_t) const {
    return static_cast<T*>(operand.data);
  }
};

// Stands for a batch whose operands have all of its axes or none.
struct FlatBatch {
  template <class T>
  JSR_FN T* item(const Operand& operand, uint32_t flat) const {
    return static_cast<T*>(operand.data) + (operand.batch_axes ? flat : 0) * operand.item_size;
  }
};

}  // namespace jsr
