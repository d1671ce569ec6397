// The FFI handlers of the CPU kernels, and the division of their work into tasks.
#include <cmath>
#include <cstring>

#include "common/handlers.h"
#include "common/launch_log.h"
#include "cpu/group.h"
#include "cpu/levels.h"
#include "cpu/pages.h"
#include "cpu/panels.h"
#include "cpu/parallel.h"
#include "cpu/spgemm.h"

namespace jsr::cpu {
namespace {

// The tasks of one call. They depend on shapes alone, so sums keep their order on any pool.
class Tasks {
 public:
  // An item takes `steps`, and a task `panel` of the n columns. `limit` has the most chunks.
  Tasks(const Batch& batch, uint64_t steps, uint32_t n, uint32_t panel, Chunking limit)
      : items_(batch.count), n_(n), panel_(panel), panels_((n + uint64_t{panel} - 1) / panel) {
    // Work is counted in entries times vectors of 16. Twice this much repays another thread.
    constexpr uint64_t kGrain = 1 << 14, kMaxChunks = 512;
    const uint64_t work = steps * (std::min(n, panel) / 16 + 2);
    // Short chunks let threads finish together, but each has to find its bounds. So large products
    // get larger chunks as well as more.
    const uint64_t wanted = work < 2 * kGrain ? 1 : 4 * std::sqrt(double(work) / kGrain);
    chunking_ = {
        uint32_t(std::clamp<uint64_t>(wanted, 1, std::min<uint64_t>(limit.count, kMaxChunks))),
        limit.cuts_rows};
    items_each_ = std::max<uint64_t>(kGrain / work, 1);
  }

  bool cuts_rows() const { return chunking_.cuts_rows && chunking_.count > 1; }

  uint64_t count() const {
    return (items_ + items_each_ - 1) / items_each_ * panels_ * chunking_.count;
  }

  Task operator[](uint64_t index) const {
    const uint32_t chunk = index % chunking_.count;
    const uint32_t col = index / chunking_.count % panels_ * panel_;
    const uint32_t item = index / chunking_.count / panels_ * items_each_;
    return {{item, std::min(item + items_each_, items_)},
            chunking_,
            chunk,
            {col, std::min(col + panel_, n_)}};
  }

 private:
  uint32_t items_, n_, panel_;
  uint64_t panels_;
  Chunking chunking_;
  uint32_t items_each_;
};

void require_row_major(const Dense& m, const char* name) {
  require(m.col_stride <= 1, name, "must be row-major on the CPU");
}

// Some columns of a product, `panel` to a task. at(column) gives the arguments for such a task.
template <class At>
void spmm_columns(ffi::ThreadPool pool, const SpmmArgs& a, Range columns, uint32_t panel,
                  uint32_t pieces, At at) {
  const Kernels& level = kernels();
  // A few pieces would make fewer chunks than there are threads.
  const Chunking limit = pieces >= 16 ? Chunking{pieces / 2, true} : Chunking{a.walk.rows, false};
  const Tasks tasks(a.batch, a.walk.nse + 2 * uint64_t{a.walk.rows}, columns.end - columns.begin,
                    panel, limit);
  const auto run = [&](auto kernel, uint64_t i) {
    Task task = tasks[i];
    task.columns = {columns.begin + task.columns.begin, columns.begin + task.columns.end};
    kernel(at(task.columns.begin), task);
  };
  parallel_for(pool, tasks.count(), [&](uint64_t i) { run(level.spmm, i); });
  if (!tasks.cuts_rows()) return;
  for (uint64_t i = 0; i < tasks.count(); ++i) run(level.join_pieces, i);
}

// Each block is a block SpMM of its own: its rows of x, as a matrix of one block, times its columns
// of y. What lies past the matrix's edge is left as it is.
void sample_blocks(const BlockSddmmArgs& a, const Task& task) {
  const Kernels& level = kernels();
  const auto moved = [&](const Operand& operand, uint32_t item, uint64_t by) {
    by += a.batch.index(operand, item) * operand.item_size;
    return Operand{static_cast<char*>(operand.data) + by * byte_size(operand.dtype), 0, 0,
                   operand.dtype};
  };
  uint32_t indptr[] = {0, 1}, index = 0;
  BlockSpmmArgs one{};
  one.walk = {{indptr}, {&index}, {}, {}, 1, 1, 1};
  one.block = {a.block.rows, a.n, 1, false};
  one.k = a.n;
  one.sums = a.sums;
  const uint64_t nse = a.sample.nse, chunks = task.chunking.count;
  for (uint32_t item = task.items.begin; item < task.items.end; ++item) {
    const SampleItem blocks(a.sample, a.batch, item);
    for (uint32_t e = nse * task.chunk / chunks; e < nse * (task.chunk + 1) / chunks; ++e) {
      const Coordinates at = blocks.at(e);
      const bool stored = at.row < a.sample.rows && at.col < a.sample.cols;
      const uint64_t row = stored ? at.row * a.block.rows : 0,
                     col = stored ? at.col * a.block.cols : 0;
      index = !stored;  // Padding has no terms, and gets zeros.
      one.m = stored ? std::min<uint64_t>(a.block.rows, a.m - row) : a.block.rows;
      one.n = stored ? std::min<uint64_t>(a.block.cols, a.k - col) : a.block.cols;
      one.values = moved(a.x, item, row * a.n);
      one.b = {moved(a.y, item, col), a.k, 1};
      one.out = {moved(a.out, item, a.block.start(blocks.position(e))), a.block.pitch(), 1};
      level.block_spmm(one, {{0, 1}, {1, false}, 0, {0, one.n}});
    }
  }
}

template <class Args>
bool is_valid(const Args& a, uint32_t item) {
  return a.status.is_valid(a.batch, item);
}

bool is_valid(const SpgemmArgs& a, uint32_t item) { return a.is_valid(item); }

struct Cpu {
  using Context = ffi::ThreadPool;
  using ContextValue = ffi::ThreadPool;
  static constexpr std::initializer_list<ffi::Traits> kTraits = {};

  template <class Args>
  static void run(ffi::ThreadPool pool, const Args& a) {
    compute(pool, a);
    const size_t size = a.out.item_size * byte_size(a.out.dtype);
    for (uint32_t item = 0; item < a.batch.count; ++item) {
      if (!is_valid(a, item))
        std::memset(static_cast<char*>(a.out.data) + item * size, kNanByte, size);
    }
  }

  static void compute(ffi::ThreadPool pool, const SpgemmArgs& a) {
    LaunchLog::record("SpGEMM");
    spgemm(pool, a);
  }

  static void compute(ffi::ThreadPool pool, const SpmmArgs& a) {
    LaunchLog::record("CSR SpMM");
    const Epilogue& e = a.epilogue;
    for (const Dense* term : {&e.alpha, &e.beta, &e.c, &e.bias, &e.gate})
      require_row_major(*term, "a term");
    prefer_huge_pages(a.batch, a.out);
    const Panels panels(a);
    if (a.b.col_stride <= 1 && (!panels.fit() || reuses_columns(a))) {
      const uint32_t pieces = panels.fit() ? panels.spare_pieces() : a.pieces;
      return spmm_columns(pool, a, {0, a.n}, 1024, pieces,
                          [&](uint32_t) -> const SpmmArgs& { return a; });
    }
    require(panels.fit(), "the scratch", "has no room for a transposed b");
    prefer_huge_pages(a.batch, a.partials);
    for (uint32_t col = 0; col < a.n; col += panels.round()) {
      const Range columns{col, std::min(col + panels.round(), a.n)};
      panels.pack(pool, columns);
      spmm_columns(pool, a, columns, panels.width(), panels.spare_pieces(),
                   [&](uint32_t first) { return panels.at(first); });
    }
  }

  static void compute(ffi::ThreadPool pool, const BlockSpmmArgs& a) {
    LaunchLog::record("block SpMM");
    require_row_major(a.b, "b");
    require_row_major(a.out, "the result");
    prefer_huge_pages(a.batch, a.out);
    const Kernels& level = kernels();
    const Tasks tasks(a.batch, a.values.item_size / 2 + 2 * uint64_t{a.m}, a.n, 256,
                      {a.walk.rows, false});
    parallel_for(pool, tasks.count(), [&](uint64_t i) { level.block_spmm(a, tasks[i]); });
  }

  static void compute(ffi::ThreadPool pool, const BlockSddmmArgs& a) {
    LaunchLog::record("block SDDMM");
    require(a.y_transposed, "y", "must be transposed on the CPU");
    prefer_huge_pages(a.batch, a.out);
    const Tasks tasks(a.batch, a.out.item_size / 2, a.n, a.n, {a.sample.nse, true});
    parallel_for(pool, tasks.count(), [&](uint64_t i) { sample_blocks(a, tasks[i]); });
  }

  static void compute(ffi::ThreadPool pool, const PrunedSpmmArgs& a) {
    LaunchLog::record("2:4 SpMM");
    require(a.b_transposed == a.out_transposed, "b and the result", "must lie alike on the CPU");
    require(a.b_transposed || (!a.transposed && a.n % 8 == 0), "b", "must be transposed");
    require(byte_size(a.b.dtype) < 4 || a.b.dtype == Dtype::kF32, "b", "has no 2:4 kernel");
    prefer_huge_pages(a.batch, a.out);
    const Kernels& level = kernels();
    const uint32_t width = !a.b_transposed || a.transposed ? kPrunedColumns : kPrunedSide;
    const uint32_t height = !a.b_transposed ? kPrunedRows
                            : a.transposed  ? pruned_panel(a.n)
                                            : kPrunedSide;
    const uint64_t down = (a.m - 1) / height + 1, across = (a.n - 1) / width + 1;
    const auto tile = [&](uint64_t i) {
      const uint32_t row = i % down * height, col = i / down % across * width;
      level.pruned_spmm(a, i / down / across, {row, std::min(row + height, a.m)},
                        {col, std::min(col + width, a.n)});
    };
    const uint64_t count = down * across * a.batch.count;
    // Less than this is done before another thread would wake.
    if (double(a.m) * a.k * (a.n + 2) * a.batch.count > 1e6) return parallel_for(pool, count, tile);
    for (uint64_t i = 0; i < count; ++i) tile(i);
  }

  static void compute(ffi::ThreadPool pool, const SddmmArgs& a) {
    LaunchLog::record("CSR SDDMM");
    require_row_major(a.x, "x");
    require_row_major(a.y, "y");
    prefer_huge_pages(a.batch, a.out);
    const Kernels& level = kernels();
    const Tasks tasks(a.batch, a.sample.nse, a.n, a.n, {a.sample.nse, true});
    parallel_for(pool, tasks.count(), [&](uint64_t i) { level.sddmm(a, tasks[i]); });
  }
};

const Offer kProducts(product_targets<Cpu>()), kGroup({group_target()});

}  // namespace
}  // namespace jsr::cpu
