// A 2:4 matrix times one vector, in a 16-bit type. A workgroup sums a strip of eight rows, and each
// lane takes 16 depths of them at a time. Grid x covers the strips, and z strides over the batch.
#include "gpu/dots.h"
#include "gpu/pruned_work.h"

namespace jsr::gpu {
namespace {

constexpr uint32_t kRows = 8;

struct VectorLaunch {
  PrunedWork work;
  Batch batch;
  Result result;
};

template <class T>
JSR_FN void add_word(const Pack<uint32_t, 4>& kept, uint32_t marks, const Pack<uint64_t, 4>& groups,
                     float& sum) {
  JSR_UNROLL
  for (int i = 0; i < 8; ++i) {
    const T x{uint16_t(groups.at[i / 2] >> (marks >> 2 * i) % 4 * 16)};
    sum += element<float, T>(kept, i) * widen<float>(x);
  }
}

JSR_KERNEL(kMaxThreads, 2)
void pruned_vector_kernel(JSR_ARGS(VectorLaunch) all) {
  auto* waves = static_cast<Pack<float, kRows>*>(shared_memory());
  for (uint32_t next = block_id().z; next < reread(all).batch.count; next += grid_size().z) {
    const VectorLaunch& a = reread(all);
    const uint32_t item = per_lane(next), top = block_id().x * kRows, words = a.work.depth / 16;
    const auto* values =
        reinterpret_cast<const Pack<uint32_t, 4>*>(a.batch.item<uint16_t>(a.work.values, item));
    const auto* b =
        reinterpret_cast<const Pack<uint64_t, 4>*>(a.batch.item<uint16_t>(a.work.b, item));
    const uint16_t* marks = a.batch.item<uint16_t>(a.work.marks, item) + top;

    const uint32_t status = a.result.status.load(a.batch, item);
    float sums[kRows] = {};
    for (uint32_t word = thread_id(); word < words; word += block_threads()) {
      Pack<uint32_t, 4> kept[kRows] = {};
      update(kept,
             [&](auto, int r) { return load_readonly(values + uint64_t{top + r} * words + word); });
      const auto own =
          *reinterpret_cast<const Pack<uint16_t, kRows>*>(marks + uint64_t{word} * a.result.cols);
      const Pack<uint64_t, 4> groups = b[word];
      const auto add = [&](auto tag) {
        JSR_UNROLL
        for (uint32_t r = 0; r < kRows; ++r)
          add_word<typename decltype(tag)::type>(kept[r], own.at[r], groups, sums[r]);
      };
      a.work.b.dtype == Dtype::kBF16 ? add(Tag<BFloat16>{}) : add(Tag<Half>{});
    }

    const float total = transposed_sum(sums, wave_size());
    if (lane_id() < kRows) waves[wave_id()].at[lane_id()] = total;
    barrier();
    if (status != reread(all).result.status.expected) {
      fill_nan(reread(all).result.out, item);
    } else if (thread_id() == 0) {
      Pack<float, kRows> y = waves[0];
      for (uint32_t wave = 1; wave < block_threads() / wave_size(); ++wave)
        update(y.at, [&](float sum, int r) { return sum + waves[wave].at[r]; });
      finish_strips(reread(all).result, StripsIo<1>{{}, item, 0, {0, top}, {}, {true}}, y.at);
    }
    barrier();
  }
}

}  // namespace

bool multiply_vector(const Tiles<PrunedWork>& t) {
  const uint64_t strips = t.rows / kRows;
  // Short rows would leave lanes idle, and a few long ones compute units.
  const bool fills =
      t.depth >= 256 && (t.depth <= 8192 || strips * t.batch.count >= t.device.compute_units);
  if (!fills || strips > kMaxGridX) return false;
  const uint32_t threads = 1u << fit_workgroup(t.device, t.depth / 16);
  LaunchLog::record("2:4 SpMV");
  launch_kernel(pruned_vector_kernel,
                {fit_grid(strips, 1, t.batch.count), threads,
                 threads / t.device.wave_size * kRows * sizeof(float)},
                t.stream, VectorLaunch{t.work, t.batch, t.result});
  return true;
}

}  // namespace jsr::gpu
