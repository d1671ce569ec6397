// Transposes part of a dense operand, in squares of one vector a side.
#pragma once

#include "cpu/kernels.h"
#include "cpu/simd.h"

namespace jsr::cpu::JSR_LEVEL {

template <int kFirst, class V, int... kLane>
JSR_FN V interleaved(V a, V b, std::integer_sequence<int, kLane...>) {
  return V{(kLane % 2 ? b : a)[kFirst + kLane / 2]...};
}

template <int W, class T>
JSR_FN void transpose_square(const T* from, size_t from_pitch, T* to, size_t pitch) {
  using V = Vec<T, W>;
  V x[W] = {};
  update(x, [&](V, int i) { return read<V>(from + i * from_pitch); });
  if constexpr (W > 1) {
    JSR_UNROLL
    for (int round = 1; round < W; round *= 2) {
      constexpr auto kAll = std::make_integer_sequence<int, W>{};
      V y[W] = {};
      update(y, [&](V, int i) {
        return i % 2 ? interleaved<W / 2>(x[i / 2], x[(i + W) / 2], kAll)
                     : interleaved<0>(x[i / 2], x[(i + W) / 2], kAll);
      });
      update(x, [&](V, int i) { return y[i]; });
    }
  }
  JSR_UNROLL
  for (int i = 0; i < W; ++i) write<sizeof(V)>(to + i * pitch, x[i]);
}

// The last squares overlap those before them. Only AVX-512 interleaves more than 16 bytes at once.
template <class T, int W = (kVectorBytes == 64 && sizeof(T) >= 4 ? 64 : 16) / sizeof(T)>
__attribute__((noinline, flatten)) void transpose_as(Rows from, Rows to, size_t rows, size_t cols) {
  if constexpr (W > 1) {
    if (min(rows, cols) < W) return transpose_as<T, (W + 3) / 4>(from, to, rows, cols);
  }
  const auto square = [&](size_t row, size_t col) {
    row = min(row, rows - W), col = min(col, cols - W);
    transpose_square<W>(reinterpret_cast<const T*>(from.data) + col * from.pitch + row, from.pitch,
                        reinterpret_cast<T*>(to.data) + row * to.pitch + col, to.pitch);
  };
  // The inner loop follows the rows that lie far apart, which the processor then prefetches.
  const bool down = from.pitch > to.pitch;
  for (size_t outer = 0; outer < (down ? cols : rows); outer += W) {
    for (size_t inner = 0; inner < (down ? rows : cols); inner += W)
      square(down ? inner : outer, down ? outer : inner);
  }
}

struct SixteenBytes {
  uint64_t halves[2];
};

// Fills `rows` x `cols` of `to`.
inline void transpose(Rows from, Rows to, size_t rows, size_t cols) {
  (to.size == 1   ? transpose_as<uint8_t>
   : to.size == 2 ? transpose_as<uint16_t>
   : to.size == 4 ? transpose_as<uint32_t>
   : to.size == 8 ? transpose_as<uint64_t>
                  : transpose_as<SixteenBytes, 1>)(from, to, rows, cols);
}

}  // namespace jsr::cpu::JSR_LEVEL
