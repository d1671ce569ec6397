// Writes the result of an invalid matrix.
#pragma once

#include "gpu/arch/arch.h"
// The arch layer comes first.
#include "common/status.h"

namespace jsr::gpu {

// Writes the bytes `first`, `first + stride`, ... of one item of `out`.
JSR_FN void fill_nan(const Operand& out, uint32_t item, uint64_t first, uint64_t stride) {
  const uint64_t size = uint64_t(out.item_size) << log_byte_size(out.dtype);
  uint8_t* bytes = static_cast<uint8_t*>(out.data) + item * size;
  JSR_NO_UNROLL
  for (uint64_t i = first; i < size; i += stride) bytes[i] = kNanByte;
}

// Every thread along grid x must call this, and none may store a sum for that item.
JSR_FN void fill_nan(const Operand& out, uint32_t item) {
  if (block_id().y > 0) return;
  fill_nan(out, item, block_id().x * block_threads() + thread_id(),
           grid_size().x * block_threads());
}

}  // namespace jsr::gpu
