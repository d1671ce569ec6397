// Block SpMM without the matrix units, for any block size and type. It takes rows of blocks as
// spmm_kernel takes rows, and each load of b serves a few of their lines. Grid y strides over those
// and the panels of columns.
#include "gpu/divider.h"
#include "gpu/row_launch.h"
#include "gpu/row_view.h"

namespace jsr::gpu {
namespace {

constexpr int kLines = 4;

// A column that no matrix has.
constexpr uint32_t kNoColumn = UINT32_MAX;

struct BlockRowsLaunch {
  RowView view;
  Split split;
  BlockSpmmArgs args;
  Divider depth, slots, heights;  // by a block's columns, the width, and its groups of lines
  uint32_t spans;
};

// A row of blocks as a row of entries, each a column of kLines lines from `top` on. Lines past the
// block's end repeat its last, and are never stored.
template <class T>
struct BlockEntries {
  // Until it is settled, `col` is the block's, and this the column within it.
  struct Stored : Entry<T, kLines> {
    uint32_t within;
  };
  const BlockRowsLaunch& all;
  const WalkItem& walk;
  const T* values;
  uint32_t top;

  JSR_FN Range range(const Share& share) const {
    const uint32_t cols = reread(all).args.block.cols;
    const Range blocks = share.bounded(walk.nse);
    return {min(blocks.begin, blocks.end) * cols, blocks.end * cols};
  }

  template <class Use>
  JSR_FN void fetch(Use use) const {
    const BlockRowsLaunch& launch = reread(all);
    const BlockLayout& block = launch.args.block;
    use([&](uint32_t t) {
      const auto [e, j] = launch.depth(t);
      const auto [band, slot] = launch.slots(walk.position(e));
      const uint32_t start = band * block.width * block.rows * block.cols + slot * block.step() +
                             j * block.col_stride();
      Stored entry{{walk.indices[e], {}}, j};
      JSR_UNROLL
      for (uint32_t line = 0; line < kLines; ++line)
        entry.values[line] =
            load_words(values + start + min(top + line, block.rows - 1) * block.row_stride());
      return entry;
    });
  }

  template <int U>
  JSR_FN void settle(Stored (&entries)[U]) const {
    const BlockRowsLaunch& launch = reread(all);
    JSR_UNROLL
    for (Stored& entry : entries)
      entry.col = entry.col < launch.view.cols ? entry.col * launch.args.block.cols + entry.within
                                               : kNoColumn;
  }
};

// The variants with the most sums or the widest values need more registers.
template <class K>
constexpr int kBlocks =
    K::V < 8 && (sizeof(typename K::A) == 4 || K::V * sizeof(typename K::A) < 16) ? 3 : 2;

template <class K>
JSR_KERNEL(kMaxThreads, kBlocks<K>)
void block_rows_kernel(JSR_ARGS(BlockRowsLaunch) launch) {
  using T = typename K::T;
  using A = typename K::A;
  for_each_item<const Batch&>(launch, [&](const BlockRowsLaunch&, uint32_t item) {
    for (uint32_t span = block_id().y; span < reread(launch).spans; span += grid_size().y) {
      const BlockRowsLaunch& now = reread(launch);
      const RowView view = view_of<K>(now, item);
      const auto place = now.heights(per_lane(span));
      const uint32_t top = place.rest * kLines;
      const auto columns = columns_of<K>(place.quotient, now.split.lanes, view.n);
      const ReaderOf<K> b = b_of<K>(now, view, columns);
      RowSummer<K, BlockEntries<T>> summer(
          {launch, view.walk, static_cast<const T*>(view.values), top}, now.split.lanes);
      const auto add_unit = [&](uint32_t, const Share& share, const Share& next) {
        A sums[kLines * K::V] = {};
        summer.add(share, next, b, reread(launch).args.k, sums);
        if (!sum_parts<K>(share, reread(launch).split, sums) || !columns.has(0)) return;
        JSR_NO_UNROLL
        for (uint32_t line = top; line < top + kLines; ++line) {
          const BlockSpmmArgs& a = reread(launch).args;
          const StripIo<K::V, K::kPacked, const Batch&> io{
              a.batch, item, share.row * a.block.rows + line, columns};
          if (line >= a.block.rows || io.row >= a.m) break;
          A strip[K::V] = {};
          take_first(sums, strip);
          finish<A>(a.epilogue, a.out, io, strip);
        }
      };
      if (!for_each_unit<K>(
              launch, view, [&](const Share& share) { summer.begin(share); }, add_unit))
        return fill_nan(reread(launch).args.out, item);
    }
  });
}

template <class K>
void run(Stream stream, const BlockSpmmArgs& a) {
  const int lanes = std::min(ceil_log2(ceil_div(a.n, K::V)), K::kPacked ? 4 : 5);
  const uint64_t heights = ceil_div(a.block.rows, kLines),
                 spans = heights * ceil_div(a.n, K::V << lanes);
  if (a.pieces) throw std::invalid_argument("rows of blocks take no scratch");
  if (spans > INT32_MAX) throw std::invalid_argument("the result has 2^31 tiles or more");
  // Each column of a block counts as an entry, but the schedule counts blocks.
  const Rows rows{a, current_device(), uint64_t{a.walk.nse} * a.block.cols};
  Split s = rows.split<K>(lanes, spans, 0);
  if (kBlocks<K> == 2) ++s.workgroup;  // Their sums are slow to add across waves.
  const Launch shape =
      rows.shape(s, spans, kBlocks<K>, kLines * K::V * sizeof(typename K::A) << lanes);
  for (int* length : {&s.regular, &s.workgroup, &s.wave})
    *length = std::max(*length - floor_log2(a.block.cols), 1);
  s.regular = std::max(s.regular, 2);
  LaunchLog::record("block SpMM by rows");
  launch_kernel(block_rows_kernel<K>, shape, stream,
                BlockRowsLaunch{view_of(a), s, a, Divider(a.block.cols), Divider(a.block.width),
                                Divider(heights), uint32_t(spans)});
}

}  // namespace

void launch_block_rows(Stream stream, const BlockSpmmArgs& a) {
  require_algorithm(a.precision);
  visit_product(a.b.dtype, a.sums, [&](auto t, auto sum) {
    using T = typename decltype(t)::type;
    using A = typename decltype(sum)::type;
    constexpr int V = kPackWidth<T>;
    if constexpr (kTuned<T> || kSame<T, double>) {
      if (all_pack(a, V) && a.n > 2 * V)
        return run<Variant<T, A, V, 4, kPacks | kPassesEntries>>(stream, a);
    }
    if (a.n > 2) return run<Variant<T, A, 1, 4, kPassesEntries>>(stream, a);
    run<Variant<T, A, 1, sizeof(A) < 16 ? 4 : 2, 0>>(stream, a);
  });
}

}  // namespace jsr::gpu
