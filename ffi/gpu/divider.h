// Division by a number that the host knows. A GPU's own takes a hundred cycles.
#pragma once

#include "gpu/arch/arch.h"

namespace jsr::gpu {

class Divider {
 public:
  Divider() : Divider(1) {}

  explicit Divider(uint32_t divisor) : divisor_(divisor) {
    while (uint64_t{1} << shift_ < divisor) ++shift_;
    factor_ = (((uint64_t{1} << shift_) - divisor) << 32) / divisor + 1;
  }

  struct Division {
    uint32_t quotient, rest;
  };

  // For x below 2^31.
  JSR_FN Division operator()(uint32_t x) const {
    const uint32_t quotient = (uint32_t(uint64_t{x} * factor_ >> 32) + x) >> shift_;
    return {quotient, x - quotient * divisor_};
  }

  JSR_FN uint32_t divisor() const { return divisor_; }

 private:
  uint32_t divisor_, factor_, shift_ = 0;
};

}  // namespace jsr::gpu
