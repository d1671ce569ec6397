// Computes the longest rows of a block SpMM again, with compensated sums. The block kernels add a
// row's terms in sequence, which is too inexact for these. Grid x strides over the tasks, each a
// few columns of one result row, and z over the batch.
#include "gpu/block_tiles.h"
// The arch layer comes first.
#include "common/compensated.h"

namespace jsr::gpu {
namespace {

struct LongRowsLaunch {
  BlockSpmmArgs args;
  int log_block_count;  // Rows of more blocks are long. Below 2, all rows are.
  int log_lanes;        // The columns of a task.
};

template <class A>
JSR_FN A load_widened(const Operand& operand, uint32_t item_index, uint64_t offset) {
  offset += item_index * operand.item_size;
  A x{};
  if constexpr (kSame<A, float>) {
    if (operand.dtype == Dtype::kI8) return static_cast<const int8_t*>(operand.data)[offset];
  }
  visit_stored<A>(operand.dtype, [&](auto tag) {
    x = widen<A>(static_cast<const typename decltype(tag)::type*>(operand.data)[offset]);
  });
  return x;
}

// The terms `first`, `first + stride`, ... of line `line` of these blocks, times column `col` of b.
template <class A>
JSR_FN A sum_terms(const LongRowsLaunch& launch, uint32_t item, Range blocks, uint32_t line,
                   uint32_t col, uint32_t first, uint32_t stride) {
  const uint32_t count = (blocks.end - blocks.begin) * reread(launch).args.block.cols;
  A total{}, sum{};
  JSR_NO_UNROLL
  for (uint32_t term = first; term < count; term += stride) {
    const BlockSpmmArgs& a = reread(launch).args;
    const WalkItem walk(a.walk, a.batch, item);
    const uint32_t e = blocks.begin + term / a.block.cols, j = term % a.block.cols;
    const uint32_t block_col = walk.indices[e], k = block_col * a.block.cols + j;
    if (block_col >= a.walk.cols || k >= a.k) continue;
    const uint32_t position =
        a.block.start(walk.position(e)) + line * a.block.row_stride() + j * a.block.col_stride();
    const A value = load_widened<A>(a.values, a.batch.index(a.values, item), position);
    const A x =
        load_widened<A>(a.b, a.batch.index(a.b, item), k * a.b.row_stride + col * a.b.col_stride);
    sum = multiply_add(value, x, sum);
    flush_sum(total, sum);
  }
  return total;
}

template <class A>
JSR_KERNEL(kMaxThreads, 2)
void long_block_rows_kernel(JSR_ARGS(LongRowsLaunch) launch) {
  A* sums = static_cast<A*>(shared_memory());
  for_each_item<const Batch&>(launch, [&](const LongRowsLaunch& before, uint32_t item) {
    const BlockSpmmArgs& args = before.args;
    const uint32_t* schedule = args.batch.item<uint32_t>(args.walk.schedule, item);
    const int log_count = before.log_block_count;
    // The bound by nse keeps the work linear on a corrupt plan.
    const uint32_t row_count = log_count < 2 ? args.walk.rows
                                             : min(min(schedule[31 - log_count], args.walk.rows),
                                                   args.walk.nse >> log_count);
    if (row_count == 0 || !args.status.is_valid(args.batch, item)) return;
    const uint32_t panel_count = ((args.n - 1) >> before.log_lanes) + 1;
    const uint64_t task_count = uint64_t{row_count} * args.block.rows * panel_count;
    for (uint64_t task = block_id().x; task < task_count; task += grid_size().x) {
      const BlockSpmmArgs& a = reread(launch).args;
      const uint32_t lanes = 1u << reread(launch).log_lanes, ranked_row = task / panel_count;
      const uint32_t col =
          (task - uint64_t{ranked_row} * panel_count) * lanes + thread_id() % lanes;
      const uint32_t line = ranked_row % a.block.rows;
      const uint32_t block_row =
          min(schedule[kClasses + 1 + ranked_row / a.block.rows], a.walk.rows - 1);
      const uint32_t row = block_row * a.block.rows + line;
      Range blocks = WalkItem(a.walk, a.batch, item).entries(block_row);
      // Each earlier row is more than half as long.
      blocks.end = min<uint64_t>(
          blocks.end,
          blocks.begin + 2 * uint64_t{a.walk.nse / (ranked_row / a.block.rows + 1)} + 4);
      const bool is_inside = row < a.m && col < a.n;
      sums[thread_id()] = is_inside ? sum_terms<A>(launch, item, blocks, line, col,
                                                   thread_id() / lanes, kMaxThreads / lanes)
                                    : A{};
      barrier();
      if (is_inside && thread_id() < lanes) {
        A total[1] = {};
        for (uint32_t i = thread_id(); i < kMaxThreads; i += lanes) total[0] = total[0] + sums[i];
        const BlockSpmmArgs& now = reread(launch).args;
        finish<A>(now.epilogue, now.out,
                  StripIo<1, false, const Batch&>{now.batch, item, row, {col, 0, 1, 1}}, total);
      }
      barrier();
    }
  });
}

}  // namespace

void recompute_long_block_rows(Stream stream, const BlockSpmmArgs& a) {
  // Both block kernels keep at least eight chains for a row. A 16-bit result hides more error.
  const int log_terms = kLogMaxChain + (byte_size(a.out.dtype) == 2 ? 8 : 4);
  // A row has at most k terms, unless there are more blocks than the grid has cells.
  const bool has_duplicates = a.walk.nse > uint64_t{a.walk.rows} * a.walk.cols;
  const uint64_t max_terms =
      uint64_t{has_duplicates ? a.walk.nse : std::min(a.walk.nse, a.walk.cols)} * a.block.cols;
  const bool is_complex = a.sums == Dtype::kC64;
  if (max_terms <= 1u << log_terms || !(is_complex || a.sums == Dtype::kF32)) return;
  LaunchLog::record("long block rows");
  const Launch shape{fit_grid(2 * current_device().compute_units, 1, a.batch.count), kMaxThreads,
                     size_t{kMaxThreads} * byte_size(a.sums)};
  launch_kernel(
      is_complex ? long_block_rows_kernel<Complex<float>> : long_block_rows_kernel<float>, shape,
      stream, LongRowsLaunch{a, log_terms - ceil_log2(a.block.cols), std::min(ceil_log2(a.n), 5)});
}

}  // namespace jsr::gpu
