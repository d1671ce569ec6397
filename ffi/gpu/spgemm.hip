// Launches the sparse-sparse kernels, once for each tier of row lengths. The thresholds come from
// sweeps on an H100.
#include "gpu/shape.h"
#include "gpu/spgemm_kernel.h"

namespace jsr::gpu {
namespace {

// The most that a table takes of AMD's 64 KiB of shared memory. _kernels/spgemm.py has it too.
constexpr uint32_t kTableBytes = 48 << 10;

// Rows of up to 2^log_length entries. Short ones take little shared memory, so many run at once.
struct Tier {
  int log_length;
  uint32_t threads, slots;
};

// Probing slows sharply in a table that is over two thirds full.
uint32_t room_in(uint32_t slots) { return slots / 3 * 2; }

template <class A>
struct Problem {
  Stream stream;
  const SpgemmArgs& a;
  Device device = current_device();
  uint32_t mean_paths = a.inner.nse / std::max(a.inner.rows, 1u);
  uint32_t mean_length = a.table.nse / a.table.rows;
  // The rows that are left: their least length, and the end of their classes in the schedule.
  uint32_t shortest = 0, end = kClasses;

  // Runs the rows that are left and have at most 2^log_length entries.
  void launch(Kernel<SpgemmLaunch> kernel, uint64_t groups, uint32_t threads, size_t bytes,
              int log_length, uint32_t slots) {
    const uint32_t begin = 31 - log_length,
                   lanes = std::clamp(1u << floor_log2(mean_paths), 4u, 32u);
    launch_kernel(
        kernel, {fit_grid(groups, 1, a.batch.count), threads, bytes}, stream,
        SpgemmLaunch{a, {begin, end}, slots, a.keys.data ? room_in(slots) : kNone, lanes});
    shortest = (1u << log_length) + 1;
    end = begin;
  }

  void tier(const Tier& tier) {
    if (shortest > a.table.nse) return;
    constexpr uint32_t kSlotBytes = sizeof(A) + 4;
    const uint32_t longest = 1u << tier.log_length,
                   threads = std::max(tier.threads, device.wave_size);
    const uint32_t slots = std::min(tier.slots, kTableBytes / kSlotBytes);
    const uint64_t dense_bytes = uint64_t{a.table.cols} * sizeof(A);
    const bool dense =
        dense_bytes <= std::min<uint64_t>(uint64_t{tier.slots} * kSlotBytes, kTableBytes);
    if (!dense && !a.keys.data && std::min(a.table.nse, longest) > room_in(slots))
      throw std::invalid_argument("the scratch is missing");
    // Only the device knows how many rows a tier has. Many workgroups even out the finish, but
    // each costs about a nanosecond even if it finds no row.
    const uint32_t rows = shortest ? std::min(a.table.rows, a.table.nse / shortest) : a.table.rows;
    const uint32_t most = (mean_length < shortest ? 24 : 64) * device.compute_units;
    // Only duplicates make a row longer than `cols`, and a dense table takes those too.
    launch(a.pulls ? spgemm_kernel<A, true> : spgemm_kernel<A, false>, std::min(rows, most),
           threads,
           threads * kBytesPerThread<A> + kVoteBytes + (dense ? dense_bytes : slots * kSlotBytes),
           dense && a.table.cols <= longest ? 31 : tier.log_length, dense ? 0 : slots);
  }

  void run() {
    if (!a.pulls && std::max(mean_paths, mean_length) <= kShortRow) {
      launch(short_rows_kernel<A>, ceil_div(a.table.rows, kMaxThreads / kShortRow), kMaxThreads, 0,
             floor_log2(kShortRow), 0);
    }
    // A launch lasts as long as its slowest row, so a few rows are better off sharing one.
    if (uint64_t{a.table.rows} * a.batch.count > 32 * device.compute_units) tier({7, 32, 384});
    tier({10, std::clamp(1u << ceil_log2(mean_paths), 64u, kMaxThreads), 2048});
    tier({31, kMaxThreads, UINT32_MAX});
  }
};

}  // namespace

void launch(Stream stream, const SpgemmArgs& a) {
  LaunchLog::record("SpGEMM");
  visit_sums(a.out.dtype,
             [&](auto sum) { Problem<typename decltype(sum)::type>{stream, a}.run(); });
}

}  // namespace jsr::gpu
