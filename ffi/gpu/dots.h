// What the SDDMM kernels share: the sum across a group, and where an entry's dot product goes.
//
// A wide product may be cut into *spans* of columns, along grid y. The device then works on one
// span of the dense rows at a time, which stays in cache, and a second kernel adds the spans.
#pragma once

#include "gpu/strip.h"
#include "gpu/variant.h"
// The arch layer comes first.
#include "common/entries.h"

namespace jsr::gpu {

// The group's total of dots[lane % U]. Each step halves what a lane holds, so that takes U - 1
// shuffles and not U log U.
template <class A, int U>
JSR_FN A transposed_sum(A (&dots)[U], uint32_t lanes) {
  JSR_UNROLL
  for (int half = U / 2; half > 0; half /= 2) {
    const bool upper = lane_id() & half;
    JSR_UNROLL
    for (int u = 0; u < half; ++u) {
      const A low = dots[u], high = dots[u + half];
      dots[u] = (upper ? high : low) + shuffle(upper ? low : high, lane_id() ^ half);
    }
  }
  A total[1] = {dots[0]};
  sum_lanes(total, U, lanes);
  return total[0];
}

// `sum` plus the products of two lists of strips.
template <class K, class Loaded, class A = typename K::A>
JSR_FN A add_dot(A sum, const Loaded (&x)[K::kStrips], const Loaded (&y)[K::kStrips]) {
  using T = typename K::T;
  JSR_UNROLL
  for (int i = 0; i < K::kStrips * K::V; ++i) {
    sum = multiply_add(element<A, T>(x[i / K::V], i % K::V), element<A, T>(y[i / K::V], i % K::V),
                       sum);
  }
  return sum;
}

template <class A, class B>
JSR_FN void store_dot(const Operand& out, const B& batch, uint32_t item, uint32_t position, A dot) {
  visit_stored<A>(out.dtype, [&](auto tag) {
    using Out = typename decltype(tag)::type;
    batch.template item<Out>(out, item)[position] = narrow<Out>(saturated<Out>(dot));
  });
}

// Mostly an unbatched kernel writes a float for each entry in order, into its span's scratch or
// into the result. This is the result if it is of that kind.
inline float* direct_floats(const Dots& dots, const Operand& positions) {
  return dots.out.dtype == Dtype::kF32 && !positions.data ? static_cast<float*>(dots.out.data)
                                                          : nullptr;
}

JSR_FN float* span_float(float* floats, uint32_t nse, uint32_t e) {
  return floats + uint64_t{block_id().y} * nse + e;
}

JSR_FN void store_span(float* floats, const Dots& dots, const Positions& entries, uint32_t e,
                       float dot) {
  if (floats) {
    *span_float(floats, entries.nse, e) = dot;
  } else {
    store_dot(dots.out, NoBatch(), 0, entries.position(e), dot);
  }
}

// Launches the kernel that adds so many spans of the scratch into the result.
void join_spans(Stream stream, const Dots& dots, const Operand& positions, uint32_t nse,
                uint32_t spans);

// Launches an SDDMM over the sample's walk, unless no such kernel takes it.
bool sample_by_rows(Stream stream, const SddmmArgs& args);

}  // namespace jsr::gpu
