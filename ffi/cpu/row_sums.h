// Rows times a strip of b: a row's sums stay in registers while its entries stream past.
#pragma once

#include "cpu/factors.h"
#include "cpu/holders.h"
#include "cpu/row_styles.h"

namespace jsr::cpu::JSR_LEVEL {

// Whether V is a vector of four floats or more.
template <class V>
constexpr bool kIsFloats = kSame<V, Vec<float, (sizeof(V) < 16 ? 4 : sizeof(V) / 4)>>;

// The sums of kRows rows with the same columns. Entries are counted in the first of them. They come
// in groups of four, and have a place in their group.
template <class T, bool kInOrder, class Holder, int kRows>
class RowSums {
 public:
  JSR_FN RowSums(const Factors<T, kInOrder>& f, Holder holder, size_t length)
      : f_(f), holder_(holder), length_(length) {}

  // `is_near` says whether b fits the caches.
  template <bool kRagged>
  JSR_FN void add_entries(size_t e, size_t end, bool is_near) {
    const auto all = [](int, V with, V) { return with; };
    const auto own = [&](int place, int row) { return factor_at(e + place, row); };
    if constexpr (kSets == 1 && !kSharesValues && !kSharesIndices) {
      for (; e < end; ++e) add_checked<0>(own, e, all);
    } else {
      if constexpr (kSharesIndices) {
        for (; is_near && e + 4 + kRagged <= end; e += 4) {
          if (__builtin_expect(!f_.template are_stored<4>(e), 0)) break;
          add_group<true>(e, all);
        }
      }
      for (; e + 4 + kRagged <= end; e += 4) add_group<false>(e, all);
      if constexpr (kRagged) {
        const auto left = splat<decltype(V{} < V{})>(int32_t(end - e));
        add_group<false>(
            e, [&](int place, V with, V without) { return place < left ? with : without; });
      } else if (e < end) {
        add_checked<0>(own, e, all);
        if (e + 1 == end) return;
        add_checked<1>(own, e, all);
        if (e + 2 < end) add_checked<2>(own, e, all);
      }
    }
  }

  template <int kRow = 0, class Out>
  JSR_FN void store(Out* to, size_t pitch) {
    V(&sets)[kSets][kCount] = sums_[kRow];
    if constexpr (kSets >= 2) update(sets[0], [&](V sum, int i) { return sum + sets[1][i]; });
    if constexpr (kSets == 4)
      update(sets[0], [&](V sum, int i) { return sum + (sets[2][i] + sets[3][i]); });
    holder_.store(to, sets[0]);
    if constexpr (kRow + 1 < kRows) store<kRow + 1>(to + pitch, pitch);
  }

 private:
  using V = typename Holder::V;
  static constexpr int kCount = Holder::kCount;
  // The arithmetic for each entry, where widening counts as much as a multiply-add.
  static constexpr int kSteps = kRows * kCount * (sizeof(T) < 4 ? 2 : 1);
  // A multiply-add takes about four cycles, so narrow strips keep several sets of sums.
  static constexpr int kSets = kSteps <= 2 ? 4 : kSteps <= 6 ? 2 : 1;
  // Where loads are scarcer than arithmetic, a group's values share one and take a shuffle each.
  static constexpr bool kSharesValues = kInOrder && kIsFloats<V> && !kIsComplex<T> &&
                                        (kSteps <= 4 || (kRows == 1 && kSame<T, float>));
  // Scalar loads hold up those of whole cache lines, so the indices then come in a vector too.
  // That keeps fewer loads in flight, and loses where b comes from memory.
  static constexpr bool kSharesIndices = kInOrder && Holder::kLoadBytes == 64;

  JSR_FN auto factor_at(size_t e, int row) const {
    return Holder::factor(f_.value(e + row * length_));
  }

  // With kChecked the columns are known to be in range.
  // keep(place, with, without) picks the sum with or without each entry.
  template <bool kChecked, class Keep>
  JSR_FN void add_group(size_t e, Keep keep) {
    [[maybe_unused]] V fours[kRows] = {};
    if constexpr (kSharesValues) {
      update(fours, [&](V, int row) {
        return in_register(repeat_four<sizeof(V) / 4>(f_.value(e + row * length_)));
      });
    }
    const auto factor = [&](auto place, int row) {
      if constexpr (kSharesValues) {
        return permute<~3, place()>(fours[row]);
      } else {
        return factor_at(e + place, row);
      }
    };
    if constexpr (kChecked) {
      const auto pairs = in_register(read<Vec<uint64_t, 2>>(f_.indices + e));
      const uint64_t low = pairs[0], high = pairs[1];
      add<0>(factor, uint32_t(low), keep), add<1>(factor, low >> 32, keep);
      add<2>(factor, uint32_t(high), keep), add<3>(factor, high >> 32, keep);
    } else {
      add_checked<0>(factor, e, keep), add_checked<1>(factor, e, keep);
      add_checked<2>(factor, e, keep), add_checked<3>(factor, e, keep);
    }
  }

  template <int kPlace, class F, class Keep>
  JSR_FN void add_checked(F factor_of, size_t e, Keep keep) {
    const size_t col = f_.indices[e + kPlace];
    if (__builtin_expect(col < f_.cols, 1)) add<kPlace>(factor_of, col, keep);
  }

  template <int kPlace, int kRow = 0, class F, class Keep>
  JSR_FN void add(F factor_of, size_t col, Keep keep) {
    const auto factor = factor_of(Int<kPlace>{}, kRow);
    const T* source = f_.row(col);
    update(sums_[kRow][kPlace % kSets], [&](V sum, int i) {
      return keep(kPlace, holder_.multiply_add(factor, source, i, sum), sum);
    });
    if constexpr (kRow + 1 < kRows) add<kPlace, kRow + 1>(factor_of, col, keep);
  }

  const Factors<T, kInOrder>& f_;
  Holder holder_;
  size_t length_;
  V sums_[kRows][kSets][kCount] = {};
};

// A function of its own, so that the compiler finds registers for all that the loops need.
template <Style kStyle, class T, bool kInOrder, class Holder, class Out>
__attribute__((noinline, flatten)) uint32_t sum_rows(const Factors<T, kInOrder>& factors,
                                                     Holder holder, Run run, Out* out,
                                                     size_t pitch) {
  const auto f = factors;
  const bool is_near = f.cols * f.row_bytes <= 8 << 20;
  return for_each_set<kStyle>(f.indices, run, [&](auto rows, size_t begin, size_t end) {
    RowSums<T, kInOrder, Holder, rows()> sums(f, holder, end - begin);
    sums.template add_entries<kStyle == Style::kRagged>(begin, end, is_near);
    sums.store(out, pitch);
    out += rows * pitch;
  });
}

// Writes the strip of each row, `pitch` apart, and returns where their entries end.
template <class T, bool kInOrder, class Holder, class Out>
JSR_FN uint32_t sum_run(const Factors<T, kInOrder>& f, Holder holder, Style style, Run run,
                        Out* out, size_t pitch) {
  // In a wider strip, dropped entries would cost as much as a mispredicted branch.
  constexpr bool kHasRagged =
      Holder::kCount <= 2 && kIsFloats<typename Holder::V> && !kIsComplex<T>;
  // Three rows must fit the 32 registers of AVX-512 or the 16 of the others.
  constexpr bool kHasTwins =
      std::is_floating_point_v<T> && Holder::kCount <= (kVectorBytes == 64 ? 8 : 2);
  return with_style<kHasRagged, kHasTwins>(
      style, [&](auto chosen) { return sum_rows<chosen()>(f, holder, run, out, pitch); });
}

}  // namespace jsr::cpu::JSR_LEVEL
