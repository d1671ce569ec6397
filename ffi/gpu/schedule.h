// Deals the rows of a walk to workgroups, so that every lane gets about as many entries.
//
// A *group* of lanes spans the columns of a dense row. The groups that share a row's entries are
// its *parts*. A row's length sets its *tier*: a short one gets the fewest parts, a longer one a
// wave, then a workgroup, and the longest are cut into *pieces* of a workgroup each. A *unit* is
// one workgroup's load, and units run from the longest rows to the shortest. The plan holds only
// length classes, so a launch may choose the rest. Every instruction here is paid for each unit.
#pragma once

#include "gpu/variant.h"
#include "gpu/wave.h"
// The arch layer comes first.
#include "common/entries.h"

namespace jsr::gpu {

// Where each tier ends among the rows.
struct Tiers {
  uint32_t cut, workgroup, wave;
};

// Chosen at launch. All are base-2 logarithms.
struct Split {
  // If no row is longer than this, rows keep their own order, and with it their locality, and
  // all get the parts of one tier.
  int regular, regular_parts;
  int piece, workgroup, wave;  // the lengths above which rows are in each tier
  int lanes;                   // in a group
  int groups;                  // in a workgroup
  int parts;                   // of a short row; just one where a group passes entries round
};

// A variant that fixes its lanes fixes its workgroup too.
template <class K>
JSR_FN Split split_of(Split s) {
  if (K::kLogLanes >= 0) s.lanes = K::kLogLanes;
  if (K::kLogLanes > 0) s.groups = kLogMaxThreads - K::kLogLanes;
  if (K::kShared) s.parts = 0;
  return s;
}

// A row that no matrix has.
constexpr uint32_t kNoRow = UINT32_MAX;

// What one group does in a unit.
struct Share {
  uint32_t row;
  Range entries;  // of the row or piece, as indptr has them
  uint32_t longest;
  int log_parts;
  bool is_piece;

  // Only a corrupt plan has more. The bound keeps the work near linear even then.
  JSR_FN Range bounded(uint32_t nse) const {
    return {entries.begin, min(min(entries.end, nse), entries.begin + longest)};
  }

  JSR_FN bool has_row() const { return row != kNoRow; }

  // Which of the row's parts this group is.
  JSR_FN uint32_t part(int log_lanes) const {
    return thread_id() >> log_lanes & ((1u << log_parts) - 1);
  }
};

// One of a row's 2^log_count pieces. Without a row, `index` is how far past the last piece it lies.
struct Piece {
  uint32_t row, index;
  int log_count;
};

// All lanes of a wave must make each call together.
class Schedule {
 public:
  JSR_FN Schedule(const WalkItem& walk, uint32_t rows, const Split& split)
      : walk_(walk), rows_(rows), split_(split) {}

  // How many rows have more than 2^log_length entries.
  JSR_FN uint32_t longer_than(int log_length) const {
    return min(walk_.schedule[31 - log_length], rows_);
  }

  JSR_FN Tiers sorted() const {
    // A corrupt plan could give a wave or a workgroup to every row.
    const auto rows = [&](int log) { return min(longer_than(log), walk_.nse >> log); };
    const uint32_t cut = rows(split_.piece), workgroup = max(cut, rows(split_.workgroup));
    return {cut, workgroup, max(workgroup, rows(split_.wave))};
  }

  JSR_FN Piece piece(uint32_t unit) const {
    uint32_t first = 0;
    // The classes before the longest row's are empty.
    const int empty = count_bits(
        ballot(lane_id() <= kClasses && longer_than(31 - min<int>(lane_id(), kClasses)) == 0));
    for (int longest = min(32 - empty, 31); longest > split_.piece; --longest) {
      const int log_count = longest - split_.piece;
      // Only a corrupt plan has more rows this long.
      const uint32_t rows =
          min(max(longer_than(longest - 1), first) - first, walk_.nse >> (longest - 1));
      if (unit >> log_count < rows)
        return {row_at(first + (unit >> log_count)), unit & ((1u << log_count) - 1), log_count};
      unit -= rows << log_count, first += rows;
    }
    return {kNoRow, unit, 0};
  }

  JSR_FN uint32_t pieces() const { return UINT32_MAX - piece(UINT32_MAX).index; }

  JSR_FN uint32_t units_in_order() const { return units_for(rows_, split_.regular_parts); }

  JSR_FN Share share_in_order(uint32_t unit) const {
    const uint32_t row = rank_in(unit, split_.regular_parts);
    const Range entries{walk_.indptr[min(row, rows_)], walk_.indptr[min(row + 1, rows_)]};
    return {row < rows_ ? row : kNoRow, entries, 1u << split_.regular, split_.regular_parts, false};
  }

  // Where each tier ends among the units.
  JSR_FN Tiers units(const Tiers& rows, uint32_t pieces) const {
    const uint32_t workgroup = pieces + rows.workgroup - rows.cut;
    return {pieces, workgroup, workgroup + units_for(rows.wave - rows.workgroup, wave_parts())};
  }

  JSR_FN uint32_t all_units(const Tiers& rows, uint32_t pieces) const {
    return units(rows, pieces).wave + units_for(rows_ - rows.wave, split_.parts);
  }

  JSR_FN Share share(uint32_t unit, const Tiers& rows, uint32_t pieces) const {
    const Tiers ends = units(rows, pieces);
    Share s{kNoRow, {}, 1u << split_.wave, split_.parts, false};
    uint32_t rank, end = rows_;
    if (unit >= ends.wave) {
      rank = rows.wave + rank_in(unit - ends.wave, split_.parts);
    } else if (unit >= ends.workgroup) {
      s.longest = 1u << split_.workgroup, s.log_parts = wave_parts();
      rank = rows.workgroup + rank_in(unit - ends.workgroup, wave_parts()), end = rows.wave;
    } else if (__builtin_expect(unit >= pieces, 1)) {
      s.log_parts = split_.groups;
      rank = rows.cut + unit - pieces;
      // The rows before it are at least half as long, or it is in the last class.
      s.longest = min((walk_.nse >> (31 - __builtin_clz(rank + 1))) * 2 | 7, walk_.nse);
    } else {
      return share_of(piece(unit));
    }
    if (rank < end) {
      s.row = row_at(rank);
      s.entries = {walk_.indptr[s.row], walk_.indptr[s.row + 1]};
    }
    return s;
  }

 private:
  JSR_FN uint32_t row_at(uint32_t rank) const {
    return min(walk_.schedule[kClasses + 1 + rank], rows_ - 1);
  }

  JSR_FN Share share_of(const Piece& piece) const {
    const Range all = walk_.entries(piece.row);
    const uint32_t each = ((all.end - all.begin) >> piece.log_count) + 1;
    const uint32_t begin = all.begin + min(piece.index * each, all.end - all.begin);
    return {piece.row,
            {begin, min(begin + each, all.end)},
            (1u << split_.piece) + 1,
            split_.groups,
            true};
  }

  JSR_FN int wave_parts() const { return log_wave_size() - split_.lanes; }

  JSR_FN uint32_t rank_in(uint32_t unit, int log_parts) const {
    return (unit << (split_.groups - log_parts)) + (thread_id() >> (split_.lanes + log_parts));
  }

  JSR_FN uint32_t units_for(uint32_t rows, int log_parts) const {
    const int log_rows = split_.groups - log_parts;
    return (rows + (1u << log_rows) - 1) >> log_rows;
  }

  WalkItem walk_;
  uint32_t rows_;
  Split split_;
};

// Calls begin(share) for the first of this workgroup's units of one batch item, and then
// body(unit, share, next) for each, where `next` is the following unit's share.
// If the matrix is invalid, it calls neither and returns false.
template <class K, class Launch, class View, class Begin, class Body>
JSR_FN bool for_each_unit(const Launch& launch, const View& view, Begin begin, Body body) {
  const WalkItem& walk = view.walk;
  // It holds nothing that cannot be read again, so it need not stay in registers.
  const auto schedule = [&] {
    return Schedule(walk, reread(launch).view.rows, split_of<K>(reread(launch).split));
  };
  // The loads for both orders start before it is known which of them are needed.
  uint32_t unit = block_id().x, pieces = 0, units;
  Share share = schedule().share_in_order(unit);
  const bool in_order = schedule().longer_than(launch.split.regular) == 0;
  Tiers rows = schedule().sorted();
  // The status word precedes the schedule's bounds in one cache line, and is loaded with them.
  const bool is_valid = view.is_valid();
  if (in_order) {
    units = schedule().units_in_order();
  } else {
    if (__builtin_expect(rows.cut > 0, 0)) pieces = schedule().pieces();
    share = schedule().share(unit, rows, pieces);
    units = schedule().all_units(rows, pieces);
  }
  if (unit >= (is_valid ? units : 0)) return is_valid;
  begin(share);
  // Workgroups take turns forwards and backwards, so the one with the heaviest unit waits longest.
  for (uint32_t mirror = 2 * grid_size().x - 1;; mirror += 2 * grid_size().x) {
    const uint32_t later = mirror - unit;
    Share next{kNoRow};
    if (later < units)
      next = in_order ? schedule().share_in_order(later) : schedule().share(later, rows, pieces);
    body(unit, share, next);
    if (later >= units) return true;
    unit = later, share = next;
  }
}

}  // namespace jsr::gpu
