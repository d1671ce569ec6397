// Launches the tile kernel.
#pragma once

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "gpu/shape.h"
#include "gpu/tile_kernel.h"

namespace jsr::gpu {

// The lowering pads and transposes operands until a kernel takes them.
inline void require_layout(bool holds) {
  if (!holds) throw std::invalid_argument("no tile has these operands' type, layout and alignment");
}

// An operand as a stack of matrices with so many columns.
inline Matrices stack_of(const Batch& batch, const Operand& operand, uint64_t cols) {
  const int bytes = byte_size(operand.dtype);
  require_layout(cols * bytes % 16 == 0 && reinterpret_cast<uintptr_t>(operand.data) % 16 == 0);
  uint32_t items = 1;
  for (int i = 0; i < batch.rank; ++i) items *= operand.batch_axes >> i & 1 ? batch.size[i] : 1;
  return {operand.data, items, uint32_t(operand.item_size / cols), uint32_t(cols)};
}

// The result of an SpMM, as it lies in memory.
inline Result result_of(const ProductArgs& product) {
  const ProductArgs a = as_stored(product);
  Result r{a.out, a.epilogue, a.m, a.n, a.out_transposed, a.sums, a.status};
  if (r.transposed) std::swap(r.rows, r.cols);
  const Epilogue& e = a.epilogue;
  for (const Dense* matrix : {&a.out, &e.alpha, &e.beta, &e.c, &e.bias, &e.gate}) {
    require_layout(packs(*matrix, r.cols, 8));
    require_layout(matrix->batch_axes == 0 || matrix->batch_axes + 1 == 1u << a.batch.rank);
  }
  return r;
}

struct JoinLaunch {
  Result result;
  Dense partials;
  uint32_t parts;
  Batch batch;
};

void join_parts(Stream stream, const JoinLaunch& launch);

// A kernel that a launch may choose, and the microseconds for which a step keeps a compute unit of
// an H100 busy, with its copy engine and without.
template <class K>
struct Option {
  double engine_step, plain_step;
  bool allowed = true;
};

template <class K>
std::string tile_name() {
  return std::to_string(K::kRows) + "x" + std::to_string(K::kCols) + "x" +
         std::to_string(K::kDepth);
}

struct Estimate {
  double microseconds = INFINITY;
  uint32_t parts = 1;
};

template <class Work>
struct Tiles {
  Stream stream;
  Work work;
  Matrices matrices[3];
  Batch batch;
  Result result;
  Arithmetic arithmetic;
  uint64_t rows = 0, cols = 0;  // that the tiles must cover
  uint64_t depth = 0;           // of the mean tile
  Dense partials = {};          // has room for `max_parts` results
  uint32_t max_parts = 1;
  Device device = current_device();
  uint32_t features = compiled_features();

  bool has_engine() const { return features & kCopyEngine; }

  template <class S>
  uint32_t blocks() const {
    return has_engine() ? S::kEngineBlocks : S::kPlainBlocks;
  }

  // How many tiles of this shape each compute unit would get.
  template <class S>
  double load() const {
    return double(ceil_div(rows, S::kRows) * ceil_div(cols, S::kCols)) * batch.count /
           device.compute_units;
  }

  // The best number of parts for an option. The constants were fitted to sweeps on an H100.
  template <class K>
  Estimate estimate(Option<K> option) const {
    Estimate best;
    if (!option.allowed || blocks<K>() == 0 || device.wave_size < K::kMinWaveSize) return best;
    // Without a copy engine, a workgroup that is alone waits for memory at each step.
    const double step = has_engine() ? option.engine_step : option.plain_step;
    const double alone = has_engine() ? 0.2 : 0.35 / kTeamsOf<K> + step;
    const double store = 0.25 + 5e-5 * K::kRows * K::kCols;
    for (uint32_t parts = 1; parts == 1 || parts <= max_parts; ++parts) {
      const double steps = ceil_div(ceil_div(depth, K::kDepth), parts);
      const double busy = std::ceil(load<K>() * parts) * (steps * step + store);
      const double join = parts > 1 ? 2.2 + 3.2e-6 * parts * rows * cols * batch.count : 0;
      const double time = std::max(busy, steps * alone + store) + join;
      if (time < best.microseconds) best = {time, parts};
    }
    const char* wanted = std::getenv("JSR_TILE");
    if (wanted && wanted == tile_name<K>()) best.microseconds = 0;
    return best;
  }

  template <class... K>
  void choose(Option<K>... options) const {
    const Estimate all[] = {estimate(options)...};
    const Estimate* best = std::min_element(
        all, std::end(all), [](Estimate a, Estimate b) { return a.microseconds < b.microseconds; });
    require_layout(best->microseconds < INFINITY);
    const Estimate* own = all;
    const auto run_if_best = [&](auto tag) {
      using Product = typename decltype(tag)::type;
      if constexpr (kMayHaveCopyEngine || Product::kPlainBlocks > 0) {
        if (own == best) run<Product>(own->parts);
      }
      ++own;
    };
    (run_if_best(Tag<K>{}), ...);
  }

  template <class K>
  void run(uint32_t parts = 1) const {
    const uint64_t down = ceil_div(rows, K::kRows), across = ceil_div(cols, K::kCols);
    const uint64_t units = down * across * parts;
    if (units > INT32_MAX) throw std::invalid_argument("the result has 2^31 tiles or more");
    TileLaunch<Work> a{{},
                       work,
                       TileOrder(down, across, K::kCols),
                       Divider(parts),
                       uint32_t(units),
                       1,
                       arithmetic,
                       batch,
                       result};
    a.work.template fit<K>();
    if constexpr (K::Left::kBytes > 0)
      a.sources[0] = describe<typename K::Left>(matrices[0], features);
    a.sources[1] = describe<typename K::Right>(matrices[1], features);
    if constexpr (K::Marks::kBytes > 0)
      a.sources[2] = describe<typename K::Marks>(matrices[2], features);
    if (parts > 1) {
      a.result.out = partials;
      a.result.out.row_stride = result.cols;
      a.result.out.col_stride = 1;
      a.result.epilogue = {};
    }

    Launch launch{fit_grid(units, 1, batch.count), K::kWaves * device.wave_size,
                  RegisterPipeline<K>::kSharedBytes};
    // What a workgroup expands serves its further tiles too.
    if (K::Left::kBytes == 0)
      launch.grid.x = std::min(launch.grid.x, blocks<K>() * device.compute_units);
    if (has_engine()) {
      // The workgroups on a compute unit share its 228 KiB, and stay to take further tiles.
      const uint64_t sharing = std::min<double>(std::ceil(load<K>() * parts), blocks<K>());
      const size_t fixed = 1024 + K::kExtraBytes + K::kScratchBytes;
      a.stages = std::min<size_t>(((228 << 10) / sharing - 1024 - fixed) / K::kStageBytes, 16);
      const uint64_t resident = sharing * device.compute_units;
      launch = {fit_grid(std::min(units, resident), 1,
                         std::min<uint64_t>(batch.count, std::max<uint64_t>(resident / units, 1))),
                launch.threads + device.wave_size, fixed + a.stages * K::kStageBytes};
    }
    if (std::getenv("JSR_LOG")) {
      std::fprintf(stderr, "jax_sparse_rocm: %s, tile %s, %u parts, %u stages\n", Work::kName,
                   tile_name<K>().c_str(), parts, a.stages);
    }
    LaunchLog::record(Work::kName);
    launch_kernel(tile_kernel<K, Work>, launch, stream, a);
    if (parts > 1) join_parts(stream, {result, partials, parts, batch});
  }
};

// An SpMM whose values lie in rows of `pitch`.
template <class Work>
Tiles<Work> spmm_tiles(Stream stream, const ProductArgs& a, const Work& work, uint32_t pitch,
                       uint64_t rows, uint64_t depth) {
  require_algorithm(a.precision);
  return {stream,
          work,
          {stack_of(a.batch, a.values, pitch), stack_of(a.batch, a.b, a.b_transposed ? a.k : a.n)},
          a.batch,
          result_of(a),
          {a.b.dtype, a.precision.algorithm},
          rows,
          a.n,
          depth,
          a.partials,
          std::min(a.pieces / a.m, 64u)};
}

}  // namespace jsr::gpu
