// Streams tiles through shared memory: while the waves multiply a step, or a few small ones, the
// loads of the next are in flight to their registers. Every GPU but Hopper runs this, and the
// emulator.
//
// run_pipeline<K>(stages, sources, body) calls body(pipeline) in each wave. K is a product of
// gpu/tile.h.
//   stream(sources, steps, corners, multiply)
//               For each step in turn, fills a stage from corners(step), and calls multiply(stage).
//   kMultiplies Whether this wave does call it. Only such waves may use the rest.
//   scratch()   K::kScratchBytes, for use between streams. This and a stage are offsets in
//               shared memory.
//   extra()     K::kExtraBytes, which streams leave alone. publish() shows writes there to the
//               waves that share rows of the tile.
#pragma once

#include <algorithm>

namespace jsr::gpu {

// The words that a lane of a wave of 32 loads, if all waves share one step.
template <class K>
constexpr uint32_t kStepWords = K::kCopiedBytes / (4 * 32 * K::kWaves);

// Small steps would leave too few loads in flight. So the waves form teams, and each loads a step.
template <class K, int kTeams = K::kWaves>
constexpr int kTeamsOf =
    kTeams * kStepWords<K> <= 40 && kTeams * K::kStageBytes + K::kExtraBytes <= 64 << 10
        ? kTeams
        : kTeamsOf<K, kTeams / 2>;
template <class K>
constexpr int kTeamsOf<K, 1> = 1;

// In a wave of 32, a lane holds at most kMaxAhead words of the next step. A larger step is loaded
// when it is due, and only other workgroups hide the wait.
template <class K, uint32_t kMaxAhead = UINT32_MAX>
class RegisterPipeline {
  static constexpr uint32_t kTeams = kTeamsOf<K>, kTeamWaves = K::kWaves / kTeams;

 public:
  static constexpr bool kMultiplies = true;
  static constexpr size_t kSharedBytes =
      K::kExtraBytes + std::max(kTeams * K::kStageBytes, K::kScratchBytes);

  static_assert(kSharedBytes <= 64 << 10 || K::kPlainBlocks == 0);

  JSR_FN uint32_t extra() const { return 0; }
  JSR_FN uint32_t scratch() const { return extra() + K::kExtraBytes; }
  JSR_FN void publish() const { barrier(); }

  template <class Sources, class Corners, class Multiply>
  JSR_FN void stream(Sources sources, uint32_t steps, Corners corners, Multiply multiply) const {
    const bool loads_ahead = wave_size() == 64 || kTeams * kStepWords<K> <= kMaxAhead;
    const uint32_t team = kTeams > 1 ? thread_id() / team_threads() : 0;
    Words words[kSlots] = {};
    // A team that has no step left loads the last one again, which nothing multiplies.
    const auto fetch = [&](uint32_t first) {
      const auto all = corners(kTeams > 1 ? min(first + team, steps - 1) : first);
      int slot = 0;
      K::for_each_tile(0, [&](auto tile, int index) {
        load(tile, sources(index).matrices, all.at[index], words + slot);
        slot += kRounds<decltype(tile)>;
      });
    };
    if (loads_ahead && steps) fetch(0);
    barrier();
    JSR_NO_UNROLL
    for (uint32_t first = 0; first < steps; first += kTeams) {
      if (!loads_ahead) fetch(first);
      int slot = 0;
      K::for_each_tile(scratch() + team * K::kStageBytes, [&](auto tile, int) {
        using Tile = decltype(tile);
        for_each_piece<Tile>([&](int round, uint32_t top) {
          const Place own = Tile::place(own_row<Tile>(), own_col<Tile>());
          *reinterpret_cast<Words*>(tile.at(own, Tile::place(top, 0))) = words[slot + round];
        });
        slot += kRounds<Tile>;
      });
      barrier();
      if (loads_ahead && first + kTeams < steps) fetch(first + kTeams);
      JSR_UNROLL_DEPTH
      for (uint32_t own = 0; own < kTeams; ++own) {
        if (own > 0 && first + own >= steps) break;
        const uint32_t stage = scratch() + own * K::kStageBytes;
        // Kept across steps, the addresses of float32 fragments would spill on RDNA 3.
        multiply(!loads_ahead && sizeof(typename K::T) == 4 ? per_lane(stage) : stage);
      }
      barrier();
    }
  }

 private:
  using Words = Pack<uint32_t, 4>;
  // Each tile may leave its last round of pieces partly empty.
  static constexpr int kSlots = K::kStageBytes / (16 * 32 * kTeamWaves) + 3;

  // A team takes a tile's 16-byte pieces in rounds of whole rows.
  template <class Tile>
  static constexpr uint32_t kAcross = Tile::kCols * sizeof(typename Tile::T) / 16;
  template <class Tile>
  static constexpr int kRounds = (Tile::kBytes / 16 - 1) / (32 * kTeamWaves) + 1;

  static JSR_FN uint32_t team_threads() { return kTeamWaves * wave_size(); }

  template <class Tile>
  static JSR_FN uint32_t own_row() {
    return thread_id() % team_threads() / kAcross<Tile>;
  }

  template <class Tile>
  static JSR_FN uint32_t own_col() {
    return thread_id() % kAcross<Tile> * (Tile::kCols / kAcross<Tile>);
  }

  // Calls f(round, top) if this thread has a piece in row top + own_row().
  template <class Tile, class F>
  static JSR_FN void for_each_piece(F f) {
    static_assert(kAcross<Tile> <= 32 * kTeamWaves);
    const uint32_t each = team_threads() / kAcross<Tile>;
    JSR_UNROLL
    for (int round = 0; round < kRounds<Tile>; ++round) {
      if (each > Tile::kRows ? round == 0 && own_row<Tile>() < Tile::kRows
                             : round * each < Tile::kRows)
        f(round, round * each);
    }
  }

  // What lies outside the matrix is read from zeros. Behind a branch, the loads would be awaited
  // where its arms join, which on AMD is before the multiplication that should hide them.
  template <class Tile>
  static JSR_FN void load(Tile, const Matrices& m, Corner corner, Words* words) {
    using T = typename Tile::T;
    static Words zeros;
    const uint32_t row = corner.row + own_row<Tile>(), col = corner.col + own_col<Tile>();
    const T* first =
        static_cast<const T*>(m.data) + ((uint64_t{corner.item} * m.rows + row) * m.cols + col);
    const uint32_t rows = col < m.cols ? m.rows : 0;
    for_each_piece<Tile>([&](int round, uint32_t top) {
      const auto* own = reinterpret_cast<const Words*>(first + uint64_t{top} * m.cols);
      words[round] = load_readonly(row + top < rows ? own : &zeros);
    });
  }
};

}  // namespace jsr::gpu
