// Matrix fragments on NVIDIA's tensor cores, from sm_80 on.
#pragma once

namespace jsr::gpu {

JSR_FN constexpr bool has(Unit unit) { return unit != Unit::kFloat32; }

constexpr int kMaxFragment = 8, kMaxSums = 8;
JSR_FN uint32_t fragment_size() { return 8; }
JSR_FN uint32_t sums_size() { return 8; }

template <class T>
using Fragment = Pack<uint32_t, kMaxFragment * sizeof(T) / 4>;
template <class A>
using Sums = Pack<A, kMaxSums>;

// How many neighbouring depths a lane holds.
template <class T>
constexpr int kRun = sizeof(T) == 1 ? 4 : 2;

template <class T>
JSR_FN Place fragment_place(uint32_t lane, uint32_t e) {
  const uint32_t run = e / kRun<T>;
  return {lane / 4 + run % 2 * 8, lane % 4 * kRun<T> + run / 2 * 8 + e % kRun<T>};
}

constexpr int kSumRun = 2;  // and how many neighbouring columns of the sums

JSR_FN Place sum_place(uint32_t lane, uint32_t e) { return fragment_place<float>(lane, e); }

template <class T, bool kByDepth>
constexpr bool kLoadsFragments = sizeof(T) == 2 || (sizeof(T) == 1 && !kByDepth);

template <class T, bool kByDepth, class Locate>
JSR_FN Fragment<T> load_whole_fragment(Locate locate) {
  const uint32_t lane = thread_id() % 32;
  Fragment<T> f;
  if constexpr (sizeof(T) == 1) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(f.at[0]), "=r"(f.at[1])
                 : "r"(shared_address(locate(lane % 16, 0))));
  } else if constexpr (kByDepth) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                 : "r"(shared_address(locate(lane / 8 % 2 * 8, lane % 8 + lane / 16 * 8))));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                 : "r"(shared_address(locate(lane % 16, lane / 16 * 8))));
  }
  return f;
}

// An instruction wants all depths of eight lines of y in neighbouring registers.
template <class T>
JSR_FN Place right_place(Place p) {
  if (sizeof(T) == 1) return p;
  return {p.line % 8 + p.depth / 8 * 8, p.depth % 8 + p.line / 8 * 8};
}

// Each instruction fills half of the sums, h, from half of y's lines.
#define JSR_HALF(c) \
  c(sums.at[4 * h]), c(sums.at[4 * h + 1]), c(sums.at[4 * h + 2]), c(sums.at[4 * h + 3])
#define JSR_MMA(name, operands) name " {%0, %1, %2, %3}, " operands ", {%0, %1, %2, %3}"

template <class E, class A>
JSR_FN void multiply_fragments(const Fragment<E>& x, const Fragment<E>& y, Sums<A>& sums) {
#define JSR_16_BIT(type)                                                          \
  asm(JSR_MMA("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32",      \
              "{%4, %5, %6, %7}, {%8, %9}") ";"                                   \
      : JSR_HALF("+f")                                                            \
      : "r"(x.at[0]), "r"(x.at[1]), "r"(x.at[2]), "r"(x.at[3]), "r"(y.at[2 * h]), \
        "r"(y.at[2 * h + 1]))
  JSR_UNROLL
  for (int h = 0; h < 2; ++h) {
    if constexpr (kSame<E, int8_t>) {
      asm(JSR_MMA("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32", "{%4, %5}, {%6}") ";"
          : JSR_HALF("+r")
          : "r"(x.at[0]), "r"(x.at[1]), "r"(y.at[h]));
    } else if constexpr (kSame<E, Half>) {
      JSR_16_BIT("f16");
    } else {
      JSR_16_BIT("bf16");
    }
  }
#undef JSR_16_BIT
}

JSR_FN void multiply_float32(const Fragment<float>&, const Fragment<float>&, Sums<float>&) {}

JSR_FN void multiply_tf32(const Fragment<float>& x, const Fragment<float>& y, Sums<float>& sums) {
  JSR_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int h = i % 2, k = i / 2 * 4;
    asm(JSR_MMA("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32",
                "{%4, %5, %6, %7}, {%8, %9}") ";"
        : JSR_HALF("+f")
        : "r"(x.at[k]), "r"(x.at[k + 2]), "r"(x.at[k + 1]), "r"(x.at[k + 3]),
          "r"(y.at[4 * h + k / 2]), "r"(y.at[4 * h + k / 2 + 1]));
  }
}

template <class T>
JSR_FN Place pruned_place(uint32_t half, Place p) {
  const Place own = right_place<T>(p);
  return {own.line % 8 + 8 * half, own.depth + own.line / 8 * 16};
}

// word(own, fixed) gives the marks of a line and 16 depths, as Tile::at would. The first two of
// each four lanes supply them.
template <class T, class Word>
JSR_FN uint32_t load_marks(Word word) {
  const uint32_t line = thread_id() % 32 / 4, odd = thread_id() % 2;
  if constexpr (sizeof(T) == 1)
    return word({line + 8 * odd, 0}, {0, 0}) | word({line + 8 * odd, 0}, {0, 1}) << 16;
  return word({line, odd}, {0, 0}) | word({line, odd}, {8, 0}) << 16;
}

template <class E, class A>
JSR_FN void multiply_pruned(const Fragment<E>& x, uint32_t marks, const Fragment<E>& y,
                            const Fragment<E>& z, Sums<A>& sums) {
#define JSR_PRUNED "mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col"
#define JSR_16_BIT(type)                                                                        \
  asm(JSR_MMA(JSR_PRUNED ".f32." type "." type ".f32",                                          \
              "{%4, %5, %6, %7}, {%8, %9, %10, %11}") ", %12, 0;"                               \
      : JSR_HALF("+f")                                                                          \
      : "r"(x.at[0]), "r"(x.at[1]), "r"(x.at[2]), "r"(x.at[3]), "r"(own.at[0]), "r"(own.at[1]), \
        "r"(own.at[2]), "r"(own.at[3]), "r"(marks))
  JSR_UNROLL
  for (int h = 0; h < 2; ++h) {
    const Fragment<E>& own = h ? z : y;
    if constexpr (kSame<E, int8_t>) {
      asm(JSR_MMA(JSR_PRUNED ".s32.s8.s8.s32", "{%4, %5}, {%6, %7}") ", %8, 0;"
          : JSR_HALF("+r")
          : "r"(x.at[0]), "r"(x.at[1]), "r"(own.at[0]), "r"(own.at[1]), "r"(marks));
    } else if constexpr (kSame<E, Half>) {
      JSR_16_BIT("f16");
    } else {
      JSR_16_BIT("bf16");
    }
  }
#undef JSR_16_BIT
#undef JSR_PRUNED
}

#undef JSR_HALF
#undef JSR_MMA

}  // namespace jsr::gpu
