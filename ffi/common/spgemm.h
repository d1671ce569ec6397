// The arguments of the sparse-sparse kernels.
//
// They follow every path i -> k -> j through the walks `outer` and `inner`, and look (i, j) up in
// `table`. Any walk may be unsorted and hold duplicates, and none is trusted.
//   push   table[i, j] = sum over k of outer[i, k] * inner[k, j]   a product at a pattern
//   pull   outer[i, k] = sum over j of table[i, j] * inner[k, j]   its transpose, at the same cost
#pragma once

#include "common/compensated.h"
#include "common/entries.h"

namespace jsr {

struct SpgemmArgs {
  Batch batch;
  Walk outer, inner, table;  // only the table has a schedule, and `inner` has no positions
  Operand source;            // the values of `outer` in a push, and of `table` in a pull
  Operand inner_values, out;
  bool pulls;
  // Scratch. The CPU has a row of sums for each worker. A GPU has two keys and two sums for each
  // entry of the table, or none if no row can outgrow shared memory.
  Operand keys, sums;
  uint32_t workers;
  Status statuses[3];  // of the three matrices, in any order

  JSR_FN bool is_valid(uint32_t item) const {
    uint32_t differences = 0;
    JSR_UNROLL
    for (const Status& status : statuses) differences |= status.load(batch, item) ^ status.expected;
    return differences == 0;
  }
};

// The operands of one batch item.
template <class A>
struct SpgemmItem {
  WalkItem outer, inner, table;
  const A *source, *inner_values;
  A* out;
  uint32_t depth;

  JSR_FN SpgemmItem(const SpgemmArgs& a, uint32_t index)
      : outer(a.outer, a.batch, index),
        inner(a.inner, a.batch, index),
        table(a.table, a.batch, index),
        source(a.batch.item<A>(a.source, index)),
        inner_values(a.batch.item<A>(a.inner_values, index)),
        out(a.batch.item<A>(a.out, index)),
        depth(a.inner.rows) {}

  // The entries of `inner` that an entry of `outer` leads to.
  JSR_FN Range paths(uint32_t step) const {
    const uint32_t k = outer.indices[step];
    return k < depth ? inner.entries(k) : Range{0, 0};
  }
};

// In a dense copy of a sparse row, -0 marks what is not stored, so that it never meets an Inf.
template <class A>
JSR_FN A absent() {
  if constexpr (kIsComplex<A>) {
    return {absent<decltype(A::re)>(), 0};
  } else {
    return -A{};
  }
}

template <class A>
JSR_FN bool is_absent(A x) {
  if constexpr (kIsComplex<A>) {
    return is_absent(x.re);
  } else {
    using Bits = std::conditional_t<sizeof(A) == 8, uint64_t, uint32_t>;
    return bit_cast<Bits>(x) == bit_cast<Bits>(absent<A>());
  }
}

// a + b, but never -0.
template <class A>
JSR_FN A present_sum(A a, A b) {
  return (a + b) + A{};
}

// Calls f(Tag<A>) for a type that sums are kept in. False for any other.
template <class F>
bool visit_sums(Dtype dtype, F f) {
  return visit_product(dtype, dtype, [&](auto, auto sum) { f(sum); });
}

}  // namespace jsr
