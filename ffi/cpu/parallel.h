// A parallel loop on XLA's thread pool.
#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "xla/ffi/api/ffi.h"

namespace jsr::cpu {

// The indices below a count, shared out among threads. Each starts with a range of its own, so that
// it meets the same data from one product to the next, and then takes half of what another has
// left.
class Shares {
 public:
  Shares(uint32_t count, uint32_t threads) : shares_(threads) {
    for (uint64_t i = 0; i < threads; ++i)
      shares_[i].left.store({uint32_t(count * i / threads), uint32_t(count * (i + 1) / threads)});
  }

  // Calls body(i) until no index is left.
  template <class F>
  void work(uint32_t thread, F body) {
    std::atomic<Left>& own = shares_[thread].left;
    uint32_t mine = 0;
    do {
      for (Left left = own.load(); left.begin < left.end;) {
        if (!own.compare_exchange_weak(left, {left.begin + 1, left.end})) continue;
        body(left.begin++);
        ++mine;
      }
    } while (steal(thread));
    done_.fetch_add(mine);
  }

  uint32_t done() const { return done_.load(); }

 private:
  struct alignas(8) Left {
    uint32_t begin, end;
  };
  struct alignas(64) Share {
    std::atomic<Left> left;
  };

  bool steal(uint32_t thread) {
    for (size_t i = 1; i < shares_.size(); ++i) {
      std::atomic<Left>& other = shares_[(thread + i) % shares_.size()].left;
      for (Left left = other.load(); left.begin < left.end;) {
        const uint32_t middle = left.begin + (left.end - left.begin) / 2;
        if (!other.compare_exchange_weak(left, {left.begin, middle})) continue;
        shares_[thread].left.store({middle, left.end});
        return true;
      }
    }
    return false;
  }

  std::vector<Share> shares_;
  std::atomic<uint32_t> done_{0};
};

// Calls body(i) for each i below `count`. The caller takes indices too, and waits only for those
// that another thread has started: it may itself be the pool's last free thread.
template <class F>
void parallel_for(xla::ffi::ThreadPool pool, uint64_t count, const F& body) {
  const uint32_t threads = count > 1 ? std::min<uint64_t>(pool.num_threads(), count) : 1;
  if (threads <= 1) {
    for (uint64_t i = 0; i < count; ++i) body(i);
    return;
  }
  const uint64_t each = count / (1 << 16) + 1, runs = (count - 1) / each + 1;
  const auto shares = std::make_shared<Shares>(runs, threads);
  // A helper that starts late finds no index left, and never touches `body`.
  const auto run = [count, each, &body](uint64_t index) {
    for (uint64_t i = index * each; i < std::min((index + 1) * each, count); ++i) body(i);
  };
  for (uint32_t helper = 1; helper < threads; ++helper)
    pool.Schedule([shares, helper, run] { shares->work(helper, run); });
  shares->work(0, run);
  // The last tasks mostly end within microseconds, which is less than a yield can take.
  constexpr int kSpins = 1 << 14;
  for (int spins = 0; shares->done() < runs; spins += spins < kSpins) {
    if (spins == kSpins) std::this_thread::yield();
  }
}

}  // namespace jsr::cpu
