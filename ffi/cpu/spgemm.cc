// Divides a sparse-sparse product among workers. One worker sums a row, and chunks depend on
// shapes alone, so the bits do not depend on the number of threads.
#include "cpu/spgemm.h"

#include "common/buffers.h"
#include "cpu/levels.h"
#include "cpu/pages.h"
#include "cpu/parallel.h"

namespace jsr::cpu {
namespace {

template <class A>
void run(ffi::ThreadPool pool, const SpgemmArgs& a) {
  // This many paths and entries take about 10 us, which is what it costs to wake a thread.
  constexpr double kGrain = 1 << 14;
  const double work = a.outer.nse * (4 + double(a.inner.nse) / max(a.inner.rows, 1u)) + a.table.nse;
  const uint64_t threads = std::clamp<int64_t>(pool.num_threads(), 1, a.workers);
  // The cost of a chunk is not known beforehand, so there are many.
  const double most = min(a.outer.rows, 1024u);
  const Chunking chunking{uint32_t(std::clamp(work / kGrain, 1.0, most)), false};
  const uint64_t tasks = uint64_t{a.batch.count} * chunking.count;
  const double worthwhile = std::max(work * a.batch.count / kGrain, 1.0);
  SpgemmKernel* const run_chunk = spgemm_kernel();
  std::atomic<uint64_t> next{0};
  parallel_for(pool, std::min<double>(std::min(threads, tasks), worthwhile), [&](uint64_t worker) {
    A* sums = static_cast<A*>(a.sums.data) + worker * a.sums.item_size;
    if (a.pulls && next < tasks) std::fill_n(sums, a.table.cols, absent<A>());
    for (uint64_t task; (task = next++) < tasks;)
      run_chunk(a, task / chunking.count, chunking, task % chunking.count, sums);
  });
}

}  // namespace

void spgemm(ffi::ThreadPool pool, const SpgemmArgs& a) {
  require(a.workers > 0, "the scratch", "has no dense rows");
  prefer_huge_pages(a.batch, a.out);
  visit_sums(a.out.dtype, [&](auto sum) { run<typename decltype(sum)::type>(pool, a); });
}

}  // namespace jsr::cpu
