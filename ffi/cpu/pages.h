// Advice to the system about large results.
#pragma once

#include <sys/mman.h>

#include "common/views.h"

namespace jsr::cpu {

// A large result is fresh from the system, and faulting it in 4 KiB at a time can cost more than
// the product. Like NumPy, ask for huge pages.
inline void prefer_huge_pages([[maybe_unused]] const Batch& batch,
                              [[maybe_unused]] const Operand& out) {
#if defined(MADV_HUGEPAGE)
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(out.data);
  const uintptr_t end =
      (start + batch.count * out.item_size * byte_size(out.dtype)) / kPage * kPage;
  const uintptr_t begin = (start + kPage - 1) / kPage * kPage;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

}  // namespace jsr::cpu
