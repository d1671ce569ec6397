// Where the lanes of an AMD wave hold a 16 x 16 tile. The emulator runs this file too.
// Its includer defines matrix_unit(), kMaxFragment and kMaxSums.
#pragma once

namespace jsr::gpu {

JSR_FN uint32_t fragment_size() {
  return matrix_unit() == MatrixUnit::kMfma ? 4 : matrix_unit() == MatrixUnit::kWmma12 ? 8 : 16;
}

JSR_FN uint32_t sums_size() { return 256 / wave_size(); }

template <class T>
using Fragment = Pack<uint32_t, kMaxFragment * sizeof(T) / 4>;
template <class A>
using Sums = Pack<A, kMaxSums>;

// How many neighbouring depths a lane holds, at least.
template <class T>
constexpr int kRun = 4;
constexpr int kSumRun = 1;  // and how many neighbouring columns of the sums

// Which depths a lane holds matters only in that both factors agree.
template <class T>
JSR_FN Place fragment_place(uint32_t lane, uint32_t e) {
  return {lane % 16, lane / 16 * fragment_size() % 16 + e};
}

JSR_FN Place sum_place(uint32_t lane, uint32_t e) {
  const uint32_t g = lane / 16;
  return {matrix_unit() == MatrixUnit::kWmma11 ? 2 * e + g : sums_size() * g + e, lane % 16};
}

template <class T, bool kByDepth>
constexpr bool kLoadsFragments = false;
template <class T, bool kByDepth, class Locate>
Fragment<T> load_whole_fragment(Locate) = delete;

template <class T>
JSR_FN Place right_place(Place p) {
  return p;
}

// SMFMAC gives a lane eight neighbouring depths, and the two pairs that x keeps of them.
template <class T>
JSR_FN Place pruned_place(uint32_t half, Place p) {
  return {p.line, p.depth / 4 * 8 + 4 * half + p.depth % 4};
}

template <class T, class Word>
JSR_FN uint32_t load_marks(Word word) {
  const uint32_t lane = thread_id() % wave_size(), g = lane / 16;
  return word({lane % 16, g / 2}, {0, 0}) >> g % 2 * 8 & 0xff;
}

}  // namespace jsr::gpu
