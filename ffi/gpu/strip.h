// A strip is the V elements of a dense row that one lane holds.
#pragma once

#include "gpu/wave.h"
// The arch layer comes first.
#include "common/epilogue.h"

namespace jsr::gpu {

// A strip as it was loaded. A packed one stays in whole words, so that narrow elements share
// registers.
template <class T, int V, bool kPacked>
using Strip = std::conditional_t<kPacked, Pack<uint32_t, V * sizeof(T) / 4>, Pack<T, V>>;

// One element in whole words, which is a strip too.
template <class T>
using Words = Pack<uint32_t, (sizeof(T) + 3) / 4>;

template <class T>
JSR_FN Words<T> load_words(const T* from) {
  if constexpr (sizeof(T) < 4) {
    using Bits = std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>;
    return {{load_readonly(reinterpret_cast<const Bits*>(from))}};
  } else {
    return load_readonly(reinterpret_cast<const Words<T>*>(from));
  }
}

// Element i of a strip of T, widened.
template <class A, class T, class Word, int kCount>
JSR_FN A element(const Pack<Word, kCount>& strip, int i) {
  if constexpr (kSame<Word, T>) {
    return widen<A>(strip.at[i]);
  } else if constexpr (kSame<T, BFloat16>) {
    return bit_cast<float>(i % 2 ? strip.at[i / 2] & 0xffff0000u : strip.at[i / 2] << 16);
  } else if constexpr (kSame<T, Half>) {
    return half_to_float(strip.at[i / 2] >> i % 2 * 16);
  } else if constexpr (kSame<T, int8_t>) {
    return static_cast<int8_t>(strip.at[i / 4] >> i % 4 * 8);
  } else if constexpr (kIsComplex<T>) {
    using R = decltype(T::re);
    return {element<R, R>(strip, 2 * i), element<R, R>(strip, 2 * i + 1)};
  } else if constexpr (sizeof(T) == 8) {
    return bit_cast<T>(uint64_t{strip.at[2 * i + 1]} << 32 | strip.at[2 * i]);
  } else {
    return bit_cast<T>(strip.at[i]);
  }
}

// Whether the rows of `m` consist of aligned packs of `count` elements, or repeat one element.
inline bool packs(const Dense& m, uint32_t n, uint32_t count) {
  const size_t bytes = byte_size(m.dtype), alignment = count * bytes < 16 ? count * bytes : 16;
  return m.col_stride == 0 || (m.col_stride == 1 && n % count == 0 && n * bytes <= UINT32_MAX &&
                               reinterpret_cast<uintptr_t>(m.data) % alignment == 0);
}

// A lane's strips lie this many apart, so that each load of a group still fills whole cache lines.
constexpr uint32_t kStripStep = 8;

// The columns of a strip. Packed strips are contiguous. The others interleave with those of the
// group's other lanes, so that element-wise accesses coalesce whatever the alignment.
template <int V, bool kPacked>
struct Columns {
  uint32_t first, step, n;

  // The first of the `strips` of `lane`, in a group of `lanes` that covers the columns from
  // `start`.
  JSR_FN Columns(uint32_t start, uint32_t lane, uint32_t lanes, uint32_t n, uint32_t strips = 1)
      : first(start + (lane + (lane & ~(kStripStep - 1)) * (strips - 1)) * (kPacked ? V : 1)),
        step(kPacked ? 1 : lanes),
        n(n) {}

  JSR_FN bool has(int i) const { return first + (kPacked ? 0 : i * step) < n; }

  JSR_FN Columns of_strip(int s) const {
    Columns moved = *this;
    moved.first += s * kStripStep * V;
    return moved;
  }
};

// This lane's columns of a panel.
template <class K>
JSR_FN Columns<K::V, K::kPacked> columns_of(uint32_t panel, int log_lanes, uint32_t n) {
  const uint32_t lanes = 1u << log_lanes;
  return {panel * lanes * K::kStrips * K::V, thread_id() & (lanes - 1), lanes, n, K::kStrips};
}

// Rows are shorter than 2^31, so a packed matrix has 32-bit strides.
template <bool kPacked>
using Stride = std::conditional_t<kPacked, uint32_t, uint64_t>;

constexpr uint32_t kNoKey = UINT32_MAX;

// Whether `rows` of a packed matrix can be told by their keys.
inline bool has_keys(const Dense& m, uint32_t rows, uint32_t count) {
  return uint64_t{rows} * m.row_stride / count < kNoKey;
}

// Reads a lane's strips from any row of a matrix. Columns past the end give zeros.
template <class T, int V, bool kPacked>
struct StripReader {
  using Loaded = Strip<T, V, kPacked>;
  Columns<V, kPacked> columns;
  const T* first;
  uint32_t row_step, col_stride;
  uint32_t skipped = 0;  // strips, which cost less to add to a key than to the pointer

  // Every lane of a wave must take part.
  JSR_FN StripReader(const T* data, uint32_t row_stride, uint32_t col_stride,
                     Columns<V, kPacked> columns)
      : columns(columns),
        first(held(data + uint64_t{columns.first} * (kPacked ? 1 : col_stride))),
        row_step(kPacked ? row_stride / V : row_stride),
        col_stride(col_stride) {}

  // What finds a row. For a packed matrix that is its offset in strips, so that one lane
  // multiplies for its whole group.
  JSR_FN uint32_t key(uint32_t row, bool exists = true) const {
    return !exists ? kNoKey : kPacked ? row * row_step : row;
  }

  JSR_FN const T* address(uint32_t key) const {
    return first + uint64_t{key + skipped} * (kPacked ? V : row_step);
  }

  // The same for columns that lie so much further on.
  JSR_FN StripReader moved(uint32_t distance) const {
    StripReader further = *this;
    further.columns.first += distance;
    if constexpr (kPacked) {
      further.skipped += distance / V;
    } else {
      further.first += uint64_t{distance} * col_stride;
    }
    return further;
  }

  // The columns from this lane's first on.
  JSR_FN int32_t room() const { return columns.n - columns.first; }

  // Gives zeros unless `wanted`.
  template <int kStrips>
  JSR_FN void read_if(bool wanted, uint32_t key, Loaded (&strips)[kStrips]) const {
    const T* from = address(key);
    JSR_UNROLL
    for (int s = 0; s < kStrips; ++s) {
      strips[s] = {};
      if (wanted && room() > int(s * kStripStep * V)) strips[s] = read(from + s * kStripStep * V);
    }
  }

 private:
  JSR_FN Loaded read(const T* from) const {
    Loaded strip = {};
    if constexpr (kPacked && sizeof(T) * V == 32) {
      const auto* halves = reinterpret_cast<const Pack<uint32_t, 4>*>(from);
      const Pack<uint32_t, 4> low = load_readonly(halves), high = load_readonly(halves + 1);
      update(strip.at, [&](uint32_t, int i) { return (i < 4 ? low : high).at[i % 4]; });
    } else if constexpr (kPacked) {
      strip = load_readonly(reinterpret_cast<const Loaded*>(from));
    } else {
      update(strip.at, [&](T, int i) {
        return i == 0 || columns.has(i)
                   ? load_readonly(from + uint64_t{i * columns.step} * col_stride)
                   : T{};
      });
    }
    return strip;
  }
};

template <class K>
using ReaderOf = StripReader<typename K::T, K::V, K::kPacked>;

struct FastMath {
  template <class S>
  static JSR_FN S logistic(S x, S t) {
    if constexpr (kSame<S, float>) {
      return fast_divide(x, 1.0f + fast_exp2(t));
    } else {
      return PortableMath::logistic<S>(x, t);
    }
  }
};

// The epilogue's access to one strip of the result, and to the same strip of its terms.
template <int V, bool kPacked, class B>
struct StripIo {
  B batch;
  uint32_t item, row;
  Columns<V, kPacked> columns;

  template <class T>
  JSR_FN T* first_of(const Dense& m) const {
    return batch.template item<T>(m, item) + uint64_t{row} * Stride<kPacked>(m.row_stride) +
           columns.first * Stride<kPacked>(m.col_stride);
  }

  template <class T, class A>
  JSR_FN void load(const Dense& m, A (&x)[V]) const {
    const T* first = first_of<T>(m);
    if constexpr (!kPacked) {
      update(x, [&](A, int i) {
        return columns.has(i) ? widen<A>(first[i * columns.step * m.col_stride]) : A{};
      });
    } else if (m.col_stride == 0) {
      const A value = widen<A>(*first);
      update(x, [&](A, int) { return value; });
    } else {
      const auto strip = *reinterpret_cast<const Strip<T, V, true>*>(first);
      update(x, [&](A, int i) { return element<A, T>(strip, i); });
    }
  }

  template <class T, class A>
  JSR_FN void store(const Dense& m, const A (&x)[V]) const {
    T* first = first_of<T>(m);
    Pack<T, V> pack = {};
    update(pack.at, [&](T, int i) { return narrow<T>(x[i]); });
    if constexpr (kPacked) {
      *reinterpret_cast<Pack<T, V>*>(first) = pack;
    } else {
      JSR_UNROLL
      for (int i = 0; i < V; ++i) {
        if (columns.has(i)) first[i * columns.step * m.col_stride] = pack.at[i];
      }
    }
  }

  template <class S>
  static JSR_FN S logistic(S x, S t) {
    return FastMath::logistic(x, t);
  }
};

}  // namespace jsr::gpu
