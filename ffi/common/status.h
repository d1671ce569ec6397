// The status word of a matrix. _base/status.py defines its values.
#pragma once

#include "common/views.h"

namespace jsr {

// The result of a batch item whose word is not `expected` is filled with kNanByte.
struct Status {
  Operand words;  // one for each item; absent if the matrix is known to be valid
  uint32_t expected;

  template <class B>
  JSR_FN uint32_t load(const B& batch, uint32_t item) const {
    return words.data ? *batch.template item<uint32_t>(words, item) : expected;
  }

  template <class B>
  JSR_FN bool is_valid(const B& batch, uint32_t item) const {
    return load(batch, item) == expected;
  }
};

// Repeated, it is NaN in every floating-point type. Python raises before an integer product.
constexpr uint8_t kNanByte = 0xff;

}  // namespace jsr
