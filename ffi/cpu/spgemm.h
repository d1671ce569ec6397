// The sparse-sparse product on XLA's thread pool.
#pragma once

#include "common/spgemm.h"
#include "xla/ffi/api/ffi.h"

namespace jsr::cpu {

void spgemm(xla::ffi::ThreadPool pool, const SpgemmArgs& args);

}  // namespace jsr::cpu
