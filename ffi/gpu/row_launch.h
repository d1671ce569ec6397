// Shapes the launch of a kernel that takes rows by a schedule. The thresholds come from sweeps on
// an H100.
#pragma once

#include <cmath>

#include "gpu/pieces.h"
#include "gpu/shape.h"

namespace jsr::gpu {

struct Rows {
  const SpmmArgs& a;
  Device device;
  uint64_t entries = a.walk.nse;

  uint64_t mean_row() const { return ceil_div(entries, a.walk.rows); }

  // A row is cut only if there is scratch for the `pieces`.
  template <class K>
  Split split(int log_lanes, uint64_t panels, uint64_t pieces) const {
    const int mean = ceil_log2(mean_row()), share = log_share(K::kShared, panels << log_lanes);
    const int wave_parts = ceil_log2(device.wave_size) - log_lanes;
    Split s{};
    s.lanes = log_lanes;
    s.parts = K::kShared ? 0 : std::clamp(mean - share, 0, wave_parts);
    s.wave = share + (K::kShared ? 0 : std::min(s.parts + 1, wave_parts));
    s.workgroup = std::max(std::min(share + wave_parts + 1, 9), s.wave);
    const uint64_t groups = std::max(uint64_t{a.walk.rows} << s.parts, entries >> share);
    s.groups =
        fit_workgroup(device, K::kLogLanes > 0 ? kMaxThreads : groups << log_lanes) - log_lanes;
    // Joining pieces takes as long as a few shares.
    const int worth_cutting = std::max(share + s.groups + (K::kShared ? 1 : 2), 9);
    s.piece = pieces ? std::clamp(ceil_log2(ceil_div(2 * entries, pieces)), worth_cutting, 31) : 31;
    // Order is worth more than balance in a large matrix, where it spares the cache.
    const int slack = K::kShared && entries > 1 << 20 ? 2 : 0;
    s.regular = std::min(std::max({mean + slack, s.wave - 1, 4}), s.piece);
    s.regular_parts = mean > s.workgroup                ? s.groups
                      : K::kShared && mean > s.wave + 1 ? wave_parts
                                                        : s.parts;
    return s;
  }

  // For `panels` along grid y, of a kernel of which a compute unit holds `blocks` full workgroups.
  // Each group has `sums` bytes of sums.
  Launch shape(const Split& s, uint64_t panels, uint32_t blocks, size_t sums) const {
    const uint32_t threads = 1u << (s.groups + s.lanes), resident = blocks * kMaxThreads / threads;
    const uint64_t round = uint64_t{resident} * device.compute_units;
    // Short units gain from loading ahead. Long ones balance better if the hardware deals them out.
    const uint64_t rounds = s.lanes < 2 || mean_row() < 48 ? 1 : 4;
    const uint64_t x =
        std::min({units(s), rounds * round, ceil_div(32 * round, panels * a.batch.count)});
    return {fit_grid(x, panels, a.batch.count), threads, threads / device.wave_size * sums,
            resident};
  }

  // The entries that a group should take, as a logarithm, where `lanes` cover a whole dense row.
  // Many spread the cost of finding and finishing a row, and few fill the device.
  int log_share(bool is_passed_round, uint64_t lanes) const {
    const double load =
        std::log2(double(entries) * lanes * a.batch.count / resident_threads(device));
    if (!is_passed_round) {
      return std::clamp(0.7 * load + 2, 2.0,
                        a.batch.count > 1 ? std::clamp(load - 1, 3.0, 5.0) : 3.0);
    }
    // Among short rows, a long one would keep its group busy long after the others.
    const double most = std::max(std::log2(4.0 * entries / a.walk.rows), load - 4);
    return std::clamp(std::min(0.7 * load + 2.2, most), 3.0, 7.0);
  }

  // An estimate, as only the plan knows how long the rows are. It takes them for a graph's.
  uint64_t units(const Split& s) const {
    const double rows = a.walk.rows, waves = (1u << (s.groups + s.lanes)) / device.wave_size;
    const auto longer_than = [&](int log_length) {
      return rows * std::min(std::pow(0.7 * entries / std::ldexp(rows, log_length), 2), 1.0);
    };
    const double sorted = std::ldexp(rows - longer_than(s.wave), s.parts - s.groups) +
                          longer_than(s.wave) / waves + longer_than(s.workgroup);
    const uint64_t in_order = ceil_div(uint64_t{a.walk.rows} << s.regular_parts, 1u << s.groups);
    return std::max({in_order, uint64_t(sorted) + 2, entries >> s.piece});
  }
};

}  // namespace jsr::gpu
