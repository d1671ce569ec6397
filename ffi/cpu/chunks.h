// Cuts a walk into chunks of equal work, counting one step for each row and one for each entry.
#pragma once

#include "common/entries.h"

namespace jsr::cpu {

// A place in a walk. It is inside its row when `entry` is past the row's start.
struct Cut {
  uint32_t row, entry;
};

struct Chunk {
  Range rows, entries;  // of the rows that lie wholly inside it
  // The end of a row that an earlier chunk began, and the start or middle of one that goes on.
  Range pieces[2];
  bool has_piece[2];
  bool is_inside_a_row;
};

struct Chunking {
  uint32_t count;
  bool cuts_rows;  // whether a row longer than a chunk may be cut

  // Where chunk `index` starts. Each thread finds its own bounds, and neighbours agree on them.
  JSR_FN Cut start(const WalkItem& walk, uint32_t rows, uint32_t index) const {
    if (index == 0) return {0, 0};
    const uint32_t used = walk.start(rows);
    if (index == count) return {rows, used};
    const uint64_t steps = uint64_t{rows} + used, step = steps * index / count;
    uint32_t low = 0, high = rows;
    while (high - low > 1) {
      const uint32_t middle = low + (high - low) / 2;
      (uint64_t{middle} + walk.start(middle) <= step ? low : high) = middle;
    }
    const Range row = walk.entries(low);
    if (!cuts_rows || row.end - row.begin <= steps / count) return {low, row.begin};
    return {low, uint32_t(max<uint64_t>(row.begin, min<uint64_t>(step - low, row.end - 1)))};
  }

  JSR_FN Chunk chunk(const WalkItem& walk, uint32_t rows, uint32_t index) const {
    const Cut from = start(walk, rows, index), to = start(walk, rows, index + 1);
    const bool goes_on = cuts_rows && to.row < rows && to.entry > walk.start(to.row);
    const bool resumes = cuts_rows && index > 0 && from.entry > walk.start(from.row);
    const bool ends = resumes && to.row > from.row;
    const uint32_t begin = ends ? walk.start(from.row + 1) : from.entry;
    const uint32_t end = max(begin, goes_on ? walk.start(to.row) : to.entry);
    return {{from.row + ends, to.row},
            {begin, end},
            {{from.entry, begin}, {end, to.entry}},
            {ends, goes_on},
            resumes && !ends};
  }
};

// Consecutive rows, by where each one ends.
struct Run {
  const uint32_t* ends;
  uint32_t rows;
  Range entries;

  // Entries stay inside the run and never go backwards, so a corrupt indptr cannot multiply the
  // work.
  JSR_FN size_t end_of(size_t row, size_t begin) const {
    return max<size_t>(begin, min(ends[row], entries.end));
  }
};

JSR_FN Run whole_rows(const WalkItem& walk, const Chunk& chunk) {
  const uint32_t first = min(chunk.rows.begin, chunk.rows.end);
  return {walk.indptr + first + 1, chunk.rows.end - first, chunk.entries};
}

// Calls visit(begin, end) with the entries of each row, and returns where they end.
template <class F>
JSR_FN uint32_t for_each_row(Run run, F visit) {
  size_t begin = run.entries.begin;
  for (const uint32_t* last = run.ends + run.rows; run.ends < last; ++run.ends) {
    const size_t end = run.end_of(0, begin);
    visit(begin, end);
    begin = end;
  }
  return begin;
}

// Calls visit(row, entries) for a chunk's whole rows.
template <class F>
JSR_FN void for_each_row(const WalkItem& walk, const Chunk& chunk, F visit) {
  size_t row = chunk.rows.begin;
  for_each_row(whole_rows(walk, chunk),
               [&](uint32_t begin, uint32_t end) { visit(row++, Range{begin, end}); });
}

}  // namespace jsr::cpu
