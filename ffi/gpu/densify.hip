// Expands a walk into a dense matrix. A workgroup builds one row in shared memory.
#include "gpu/shape.h"
// The arch layer comes first.
#include "gpu/arch/atomics.h"

namespace jsr::gpu {
namespace {

// A slot holds the complement of its value's bits. So zero is all ones, and the least slot a NaN.
template <class Bits>
JSR_KERNEL(kMaxThreads, 4)
void densify_kernel(JSR_ARGS(DensifyArgs) a) {
  constexpr uint32_t kZero = ~0u, kEach = 16 / sizeof(Bits);
  const uint32_t row = block_id().x, width = a.out.row_stride;
  const WalkItem walk(a.walk, NoBatch(a.batch), 0);
  Range entries = row < a.walk.rows ? walk.entries(row) : Range{};
  // A longer row has duplicates or padding, or comes from a corrupt plan. It is left to the repair.
  const bool too_long = entries.end - entries.begin > 2 * width;
  if (too_long) entries = {};

  uint32_t* slots = static_cast<uint32_t*>(shared_memory());
  for (uint32_t col = thread_id(); col < width; col += kMaxThreads)
    slots[col] = too_long ? 0 : kZero;
  barrier();
  constexpr uint32_t kInFlight = 4;
  for (uint32_t e = entries.begin + thread_id(); e < entries.end; e += kInFlight * kMaxThreads) {
    uint32_t cols[kInFlight] = {}, values[kInFlight] = {};
    JSR_UNROLL
    for (uint32_t u = 0; u < kInFlight; ++u) {
      const uint32_t own = min(e + u * kMaxThreads, entries.end - 1);
      cols[u] = own == e + u * kMaxThreads ? walk.indices[own] : kZero;
      values[u] = static_cast<const Bits*>(a.values.data)[walk.position(own)];
    }
    JSR_UNROLL
    for (uint32_t u = 0; u < kInFlight; ++u) {
      if (cols[u] >= a.walk.cols || values[u] == 0) continue;
      if (compare_and_swap(slots + cols[u], kZero, ~values[u]) != kZero)
        atomic_min(slots + cols[u], 0);
    }
  }
  barrier();
  auto* out =
      reinterpret_cast<Pack<Bits, kEach>*>(static_cast<Bits*>(a.out.data) + uint64_t{row} * width);
  for (uint32_t piece = thread_id(); piece < width / kEach; piece += kMaxThreads) {
    const auto own = reinterpret_cast<const Pack<uint32_t, kEach>*>(slots)[piece];
    Pack<Bits, kEach> pack = {};
    update(pack.at, [&](Bits, int i) { return Bits(~own.at[i]); });
    out[piece] = pack;
  }
}

}  // namespace

void launch(Stream stream, const DensifyArgs& a) {
  const uint64_t width = a.out.row_stride, rows = a.out.item_size / width;
  if (!packs(a.out, width, 8) || width > 1 << 14 || rows > kMaxGridX)
    throw std::invalid_argument("the dense matrix is too large or misaligned");
  const auto kernel =
      a.out.dtype == Dtype::kF32 ? densify_kernel<uint32_t> : densify_kernel<uint16_t>;
  LaunchLog::record("densify");
  launch_kernel(kernel, {fit_grid(rows, 1, 1), kMaxThreads, width * sizeof(uint32_t)}, stream, a);
}

}  // namespace jsr::gpu
