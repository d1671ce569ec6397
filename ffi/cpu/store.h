// A strip is part of a result row, held in R vectors of W columns. This runs the epilogue on one.
#pragma once

#include <initializer_list>

#include "common/entries.h"
#include "cpu/simd.h"

namespace jsr::cpu::JSR_LEVEL {

// The last vector ends with the strip, and overlaps the one before it if need be. So no width needs
// a mask or a scalar tail.
template <int W, int R>
struct Strip {
  size_t last;
  bool streams = false;  // whether it goes around the caches, for which it must fill whole lines

  JSR_FN explicit Strip(Range columns) : last(R > 1 ? columns.end - columns.begin - W : 0) {}
  JSR_FN size_t offset(int i) const { return i == R - 1 ? last : size_t(i) * W; }

  // Writes the vectors x(i), which hold sums of type A.
  template <class A, class T, class F>
  JSR_FN void store(T* to, F x) const {
    if constexpr (kSame<T, A> && W == kWidth<A>) {
      if (streams) {
        JSR_UNROLL
        for (int i = 0; i < R; ++i) stream(to + i * W, x(i));
        return;
      }
    }
    JSR_UNROLL
    for (int i = 0; i < R; ++i) Simd<A, W>::store(to + offset(i), x(i));
  }
};

// Calls f(W, R, columns) with the strip that fits, trying counts from R down and then widths from W
// down.
template <int W, int R, class F>
void fit_strip(Range columns, F f) {
  const uint32_t width = columns.end - columns.begin;
  if constexpr (R > 2) {
    if (width <= (R - 1) * W) return fit_strip<W, R - 1>(columns, f);
  } else if constexpr (R == 2) {
    if (width == W) return fit_strip<W, 1>(columns, f);
    if constexpr (W > 1) {
      if (width < W) return fit_strip<W / 2, (W > 2 ? 2 : 1)>(columns, f);
    }
  }
  f(std::integral_constant<int, W>{}, std::integral_constant<int, R>{}, columns);
}

// Covers `columns` with strips of at most R vectors of W.
template <int W, int R, class F>
void for_each_strip(Range columns, F f) {
  for (uint32_t col = columns.begin; col < columns.end; col += W * R) {
    fit_strip<W, R>({col, min(col + W * R, columns.end)}, f);
  }
}

// The result and the epilogue's terms, each moved to one batch item and first column.
struct Destination {
  Epilogue epilogue;
  Dense out;

  JSR_FN Destination(const ProductArgs& a, uint32_t item, uint32_t col)
      : epilogue(a.epilogue), out(a.out) {
    Epilogue& e = epilogue;
    for (Dense* m : {&out, &e.alpha, &e.beta, &e.c, &e.bias, &e.gate}) {
      const int64_t offset = a.batch.index(*m, item) * m->item_size + col * m->col_stride;
      if (m->data) m->data = static_cast<char*>(m->data) + offset * byte_size(m->dtype);
    }
  }
};

template <class T>
using Widened =
    std::conditional_t<kSame<T, int8_t>, int32_t, std::conditional_t<sizeof(T) == 2, float, T>>;

// The epilogue's access to a strip of one row.
template <int W, int R>
struct RowIo : SimdMath {
  Strip<W, R> strip;
  size_t row, col;

  template <class T>
  JSR_FN T* first_of(const Dense& m) const {
    return static_cast<T*>(m.data) + row * m.row_stride + col * m.col_stride;
  }

  template <class T, class X>
  JSR_FN void load(const Dense& m, X (&x)[R]) const {
    using S = Simd<Widened<T>, W>;
    const T* first = first_of<T>(m);
    if (m.col_stride == 0) {
      update(x, [&](X, int) { return bit_cast<X>(S::broadcast(first)); });
    } else {
      update(x, [&](X, int i) { return bit_cast<X>(S::load(first + strip.offset(i))); });
    }
  }

  template <class T, class X>
  JSR_FN void store(const Dense& m, const X (&x)[R]) const {
    using V = typename Simd<Widened<T>, W>::V;
    strip.template store<Widened<T>>(first_of<T>(m), [&](int i) { return bit_cast<V>(x[i]); });
  }
};

// Finishes the strip in `count` rows from `first` on. Each has R vectors of `sums`.
template <class A, int W, int R>
__attribute__((noinline, flatten)) void finish_rows(const Destination& __restrict to,
                                                    Strip<W, R> strip, size_t first, size_t count,
                                                    const typename Simd<A, W>::V* sums) {
  for (size_t row = first; row < first + count; ++row, sums += R) {
    if constexpr (kIsComplex<A>) {
      for (int i = 0; i < R * W; ++i) {
        A y[] = {read<A>(reinterpret_cast<const A*>(sums) + i)};
        const RowIo<1, 1> io{{}, Strip<1, 1>({}), row, strip.offset(i / W) + i % W};
        finish<A>(to.epilogue, to.out, io, y);
      }
    } else {
      Vec<A, W> y[R] = {};
      update(y, [&](auto, int i) { return sums[i]; });
      finish<A>(to.epilogue, to.out, RowIo<W, R>{{}, strip, row, 0}, y);
    }
  }
}

}  // namespace jsr::cpu::JSR_LEVEL
