// Keeps long floating-point sums accurate. The error of a sequential float32 sum grows with its
// length: to 4e-5 for 4,096 equal terms, and to 3e-2 for three million.
#pragma once

#include "common/types.h"

namespace jsr {

// A kernel calls flush_sum at least once in so many terms.
constexpr int kLogMaxChain = 12;
constexpr uint32_t kMaxChain = 1 << kLogMaxChain;

// Adds `sum` to `total`, and leaves the rounding error in `sum`. X is a scalar or a SIMD vector.
template <class X>
JSR_FN void flush_sum(X& total, X& sum) {
  if constexpr (kIsComplex<X>) {
    flush_sum(total.re, sum.re), flush_sum(total.im, sum.im);
  } else {
    const X next = total + sum, error = sum - (next - total);
    // An infinite total has no error, and the subtraction would give NaN.
    sum = next - next == X{} ? error : X{};
    total = next;
  }
}

}  // namespace jsr
