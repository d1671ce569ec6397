// Finishes a wave's sums: through shared memory they become strips of eight, for the epilogue.
#pragma once

#include "gpu/fill_nan.h"
#include "gpu/fragments.h"

namespace jsr::gpu {

// Where the tiles go. All matrices here are rows x cols and row-major; they hold the transpose of
// the product if `transposed`. Each has all of the batch's axes or none.
struct Result {
  Dense out;
  Epilogue epilogue;
  uint32_t rows, cols;
  bool transposed;
  Dtype sums;  // float32 for integer operands converts their exact sums
  Status status;
};

// The epilogue's access to kCount strips at once, so that their latencies overlap.
template <int kCount>
struct StripsIo : FastMath {
  uint32_t item, skip;       // The result's rows lie `skip` further down.
  Place own, fixed[kCount];  // A strip's row and column are their sum.
  bool inside[kCount];

  template <class T, class A>
  JSR_FN void load(const Dense& m, A (&x)[8 * kCount]) const {
    JSR_UNROLL
    for (int s = 0; s < kCount; ++s) {
      const Place at = inside[s] ? own + fixed[s] : Place{};
      A strip[8] = {};
      StripIo<8, true, FlatBatch>{{}, item, at.line, {at.depth, 0, 1, 1}}.template load<T>(m,
                                                                                           strip);
      JSR_UNROLL
      for (int i = 0; i < 8; ++i) x[8 * s + i] = strip[i];
    }
  }

  template <class T, class A>
  JSR_FN void store(const Dense& m, const A (&x)[8 * kCount]) const {
    const uint32_t pitch = m.row_stride;
    T* first = FlatBatch{}.item<T>(m, item) + (uint64_t{own.line + skip} * pitch + own.depth);
    JSR_UNROLL
    for (int s = 0; s < kCount; ++s) {
      Pack<T, 8> strip = {};
      update(strip.at, [&](T, int i) { return narrow<T>(x[8 * s + i]); });
      T* to = first + uint64_t{fixed[s].line} * pitch + fixed[s].depth;
      if (inside[s]) *reinterpret_cast<Pack<T, 8>*>(to) = strip;
    }
  }
};

template <class A, int kCount>
JSR_FN void finish_strips(const Result& r, const StripsIo<kCount>& io, A (&y)[8 * kCount]) {
  if (kSame<A, float> || r.sums == Dtype::kF32) {
    float wide[8 * kCount] = {};
    update(wide, [&](float, int i) { return float(y[i]); });
    finish<float>(r.epilogue, r.out, io, wide);
  } else if constexpr (!kSame<A, float>) {
    finish<A>(r.epilogue, r.out, io, y);
  }
}

// A chunk is 16 rows of a wave's sums, by at most kChunkCols.
template <class K, class A = typename K::A>
struct Chunks {
  static constexpr int kEach = K::kAcross < kChunkCols / 16 ? K::kAcross : kChunkCols / 16;
  static constexpr int kAcross = K::kAcross / kEach, kCount = K::kDown * kAcross;
  A* own;  // this wave's scratch

  // Registers cannot be indexed, so `chunk` is best a constant.
  JSR_FN void write(int chunk, const typename K::AllSums& sums) const {
    wave_barrier();
    for_each_pair<K>([&](int i, int j) {
      if (i * kAcross + j / kEach != chunk) return;
      JSR_UNROLL
      for (uint32_t e = 0; e < kMaxSums; ++e) {
        const Place p = sum_place(lane_id(), 0) + sum_place(0, e);
        if (e < sums_size())
          own[p.line * kChunkPitch + j % kEach * 16 + p.depth] = sums[i][j].at[e];
      }
    });
    wave_barrier();
  }

  // Reads this lane's strips, and tells `io` their places. The tile starts at `first`.
  JSR_FN void read(int chunk, const Result& r, bool transposed, Place first, StripsIo<kEach>& io,
                   A (&y)[8 * kEach]) const {
    const auto turned = [&](Place p) { return transposed ? Place{p.depth, p.line} : p; };
    const uint32_t each = transposed ? 2 : 2 * kEach, from = lane_id() % each * 8;
    io.own = turned(first + Place{K::top(), K::left()}) + Place{lane_id() / each, from};
    JSR_UNROLL
    for (uint32_t s = 0; s < kEach; ++s) {
      const uint32_t strip = s * wave_size() + lane_id(), down = s * wave_size() / each;
      const uint32_t line = (down + lane_id() / each) % (32 * kEach / each);
      Pack<A, 8> pack = {};
      if (transposed) {
        update(pack.at, [&](A, int i) { return own[(from + i) * kChunkPitch + line]; });
      } else {
        pack = *reinterpret_cast<const Pack<A, 8>*>(own + line * kChunkPitch + from);
      }
      JSR_UNROLL
      for (int i = 0; i < 8; ++i) y[8 * s + i] = pack.at[i];
      io.fixed[s] =
          turned({chunk / kAcross * K::kStride, chunk % kAcross * 16u * kEach}) + Place{down, 0};
      const Place at = io.own + io.fixed[s];
      io.inside[s] = strip < 32 * kEach && at.line < r.rows && at.depth < r.cols;
    }
  }
};

// `result()` reads the kernel's argument again.
template <class K, class GetResult, class A = typename K::A>
JSR_FN void store_tile(GetResult result, uint32_t scratch, uint32_t item, Place first,
                       uint32_t part, const typename K::AllSums& sums) {
  using C = Chunks<K>;
  const C chunks{static_cast<A*>(shared_memory()) + scratch / sizeof(A) +
                 wave_id() * 16 * kChunkPitch};
  StripsIo<C::kEach> io{{}, item, part * result().rows};
  A y[8 * C::kEach];

  // With few waves to a compute unit each branch shows, so the plain case gets straight code.
  const auto plain = [&](auto tag, bool transposed) {
    const Result& r = result();
    JSR_UNROLL
    for (int chunk = 0; chunk < C::kCount; ++chunk) {
      chunks.write(chunk, sums);
      chunks.read(chunk, r, transposed, first, io, y);
      io.template store<typename decltype(tag)::type>(r.out, y);
    }
  };
  if (sizeof(typename K::T) == 2 && C::kCount > 1 && !result().epilogue.active) {
    if constexpr (sizeof(typename K::T) == 2) {
      return visit_stored<float>(result().out.dtype, [&](auto tag) {
        result().transposed ? plain(tag, true) : plain(tag, false);
      });
    }
  }
  JSR_NO_UNROLL
  for (int chunk = 0; chunk < C::kCount; ++chunk) {
    chunks.write(chunk, sums);
    const Result& r = result();
    r.transposed ? chunks.read(chunk, r, true, first, io, y)
                 : chunks.read(chunk, r, false, first, io, y);
    finish_strips(r, io, y);
  }
}

}  // namespace jsr::gpu
