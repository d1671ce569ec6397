// Hopper's warpgroup products (wgmma): four waves multiply 64 lines of x by 64 or 128 of y,
// straight from shared memory, and each holds its 16 rows as four or eight Sums.
#pragma once

namespace jsr::gpu {

#if defined(JSR_HOPPER)
constexpr bool kHasWarpgroups = true;
#else
constexpr bool kHasWarpgroups = false;
#endif

// The part of a tile from a line and depth on, as the instruction wants it described.
template <class Tile>
JSR_FN uint64_t descriptor(Tile tile, uint32_t line, uint32_t depth) {
  const uint32_t row = Tile::kByDepth ? depth : line, col = Tile::kByDepth ? line : depth;
  const uint32_t offset = col / Tile::kPanelCols * Tile::kPanelBytes + row * Tile::kRowBytes +
                          col % Tile::kPanelCols * sizeof(typename Tile::T);
  constexpr uint64_t kSwizzle = Tile::kRowBytes == 128 ? 1 : Tile::kRowBytes == 64 ? 2 : 3;
  constexpr uint64_t kNextPanel = Tile::kPanelBytes / 16, kNextEightRows = Tile::kRowBytes / 2;
  const uint32_t low =
      (shared_address(shared_memory()) + tile.start) / 16 + (offset / 16 + (kNextPanel << 16));
  return kSwizzle << 62 | kNextEightRows << 32 | low;
}

#define JSR_SUMS(c, j)                                                                      \
  c(d[j].at[0]), c(d[j].at[1]), c(d[j].at[2]), c(d[j].at[3]), c(d[j].at[4]), c(d[j].at[5]), \
      c(d[j].at[6]), c(d[j].at[7])
#define JSR_TEN(t) \
  "%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9,"
#define JSR_FOUR(c, j) JSR_SUMS(c, j), JSR_SUMS(c, j + 1), JSR_SUMS(c, j + 2), JSR_SUMS(c, j + 3)
#define JSR_INPUTS "l"(x), "l"(y), "r"(marks), "n"(int{kLeftByDepth}), "n"(int{kRightByDepth})
// The operands after the sums, for each kind of instruction.
#define JSR_DENSE_8(x, y, marks, left, right) "}, %" #x ", %" #y ", 1;"
#define JSR_PRUNED_8(x, y, marks, left, right) "}, %" #x ", %" #y ", %" #marks ", 0, 1;"
#define JSR_DENSE_16(x, y, marks, left, right) \
  "}, %" #x ", %" #y ", 1, 1, 1, %" #left ", %" #right ";"
#define JSR_PRUNED_16(x, y, marks, left, right) \
  "}, %" #x ", %" #y ", %" #marks ", 0, 1, 1, 1, %" #left ", %" #right ";"
#define JSR_START(kind, n, types) \
  "wgmma.mma_async" kind ".sync.aligned.m64n" n types " {" JSR_TEN() JSR_TEN(1) JSR_TEN(2)
#define JSR_WGMMA(kind, types, c, rest)                                          \
  if constexpr (kCount == 4) {                                                   \
    asm volatile(JSR_START(kind, "64", types) "%30,%31" rest(32, 33, 34, 35, 36) \
                 : JSR_FOUR(c, 0)                                                \
                 : JSR_INPUTS);                                                  \
  } else {                                                                       \
    asm volatile(JSR_START(kind, "128", types) JSR_TEN(3) JSR_TEN(4)             \
                     JSR_TEN(5) "%60,%61,%62,%63" rest(64, 65, 66, 67, 68)       \
                 : JSR_FOUR(c, 0), JSR_FOUR(c, 4)                                \
                 : JSR_INPUTS);                                                  \
  }

// Takes 32 bytes of each line of x, into kCount Sums.
template <class E, int kCount, bool kPruned, bool kLeftByDepth, bool kRightByDepth, class A>
JSR_FN void start_product(uint64_t x, uint64_t y, uint32_t marks, Sums<A>* d) {
  if constexpr (kPruned && kSame<E, int8_t>) {
    JSR_WGMMA(".sp", "k64.s32.s8.s8", "+r", JSR_PRUNED_8)
  } else if constexpr (kPruned && kSame<E, Half>) {
    JSR_WGMMA(".sp", "k32.f32.f16.f16", "+f", JSR_PRUNED_16)
  } else if constexpr (kPruned) {
    JSR_WGMMA(".sp", "k32.f32.bf16.bf16", "+f", JSR_PRUNED_16)
  } else if constexpr (kSame<E, int8_t>) {
    JSR_WGMMA("", "k32.s32.s8.s8", "+r", JSR_DENSE_8)
  } else if constexpr (kSame<E, Half>) {
    JSR_WGMMA("", "k16.f32.f16.f16", "+f", JSR_DENSE_16)
  } else {
    JSR_WGMMA("", "k16.f32.bf16.bf16", "+f", JSR_DENSE_16)
  }
}

JSR_FN void pin(float& x) { asm volatile("" : "+f"(x)); }
template <class Integer>
JSR_FN void pin(Integer& x) {
  asm volatile("" : "+r"(x));
}

// Adds left @ right to this wave's sums. `left` is pruned if it is half as deep as `right`, and
// then marks(i, own depth, fixed depth) is load_marks there.
template <class E, class K, class Left, class Right, class Marks>
JSR_FN void multiply_in_warpgroups(Left left, Right right, Marks marks, typename K::AllSums& sums) {
  constexpr int kSteps = Left::kDepth * sizeof(E) / 32, kEach = Right::kDepth / kSteps;
  constexpr int kCount = K::kAcross < 8 ? K::kAcross : 8;
  constexpr bool kPruned = Left::kDepth < Right::kDepth;
  // Of 64 depths, the last two of each four lanes supply the second half.
  const uint32_t further = kEach == 64 ? thread_id() / 2 % 2 * 32 : 0;
  // Through a shuffle, the compiler knows that these are the same in all lanes.
  const uint32_t top = K::kWavesDown > 4 ? shuffle_word(K::top() / 64 * 64, 0) : 0;
  const uint32_t first = K::kWavesDown < K::kWaves ? shuffle_word(K::left(), 0) : 0;
  uint32_t all[K::kDown][kSteps];
  JSR_UNROLL
  for (int i = 0; i < K::kDown * kSteps; ++i)
    all[i / kSteps][i % kSteps] = marks(i / kSteps, further, i % kSteps * kEach);
  // The compiler must not move its own uses of these registers into the product.
  const auto pin_all = [&] {
    JSR_UNROLL
    for (int i = 0; i < K::kDown; ++i) {
      JSR_UNROLL
      for (int j = 0; j < 8 * K::kAcross; ++j) pin(sums[i][j / 8].at[j % 8]);
      JSR_UNROLL
      for (int k = 0; k < kSteps && kPruned; ++k) pin(all[i][k]);
    }
  };
  pin_all();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  JSR_UNROLL
  for (int k = 0; k < kSteps; ++k) {
    JSR_UNROLL
    for (int i = 0; i < K::kDown; ++i) {
      JSR_UNROLL
      for (int j = 0; j < K::kAcross; j += kCount) {
        start_product<E, kCount, kPruned, Left::kByDepth, Right::kByDepth>(
            descriptor(left, top + K::kStride * i, 32 / sizeof(E) * k),
            descriptor(right, first + 16 * j, kEach * k), all[i][k], &sums[i][j]);
      }
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;" ::: "memory");
  pin_all();
}

}  // namespace jsr::gpu
