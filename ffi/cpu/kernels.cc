// Compiled once for each SIMD level, which JSR_LEVEL names.

#include "cpu/level_tag.h"
// The tag comes first.
#include "cpu/block_spmm.h"
#include "cpu/pruned_wide.h"
#include "cpu/sddmm.h"
#include "cpu/spmm.h"

namespace jsr::cpu::JSR_LEVEL {

const Kernels kKernels = {
    [](const SpmmArgs& a, const Task& task) {
      visit_product(a.b.dtype, a.sums, [&](auto t, auto sum) {
        spmm<typename decltype(t)::type, typename decltype(sum)::type>(a, task);
      });
    },
    [](const SpmmArgs& a, const Task& task) {
      visit_product(a.sums, a.sums,
                    [&](auto, auto sum) { join_pieces<typename decltype(sum)::type>(a, task); });
    },
    [](const SddmmArgs& a, const Task& task) {
      visit_product(a.x.dtype, a.sums, [&](auto t, auto sum) {
        sddmm<typename decltype(t)::type, typename decltype(sum)::type>(a, task);
      });
    },
    [](const BlockSpmmArgs& a, const Task& task) {
      visit_product(a.b.dtype, a.sums, [&](auto t, auto sum) {
        block_spmm<typename decltype(t)::type, typename decltype(sum)::type>(a, task);
      });
    },
    [](const PrunedSpmmArgs& a, uint32_t item, Range rows, Range columns) {
      visit_product(a.b.dtype, a.sums, [&](auto t, auto sum) {
        using T = typename decltype(t)::type;
        using A = typename decltype(sum)::type;
        if constexpr (sizeof(T) < 4 || kSame<T, float>)
          (a.b_transposed ? pruned_spmm<T, A> : pruned_wide<T, A>)(a, item, rows, columns);
      });
    },
    transpose,
};

}  // namespace jsr::cpu::JSR_LEVEL
