// Runs a grid as a GPU might: workgroups in any order, and each wave as far as it can go alone, so
// that a missing barrier gives wrong numbers.
#include <algorithm>
#include <deque>
#include <mutex>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "gpu/arch/arch.h"
// The arch layer comes first.
#include "emulator/fiber.h"
#include "gpu/arch/die_mapping.h"

namespace jsr::gpu {
namespace {

enum class Stop { kShuffle, kBallot, kMatrix, kWaveBarrier, kBarrier, kEnd };

void run_thread();

struct Thread {
  Fiber fiber{run_thread};
  Stop stop;
  uint32_t word, source;
  uint64_t answer;
  Operands* operands;
};

Device device{64, 4, 1};
MatrixUnit unit = MatrixUnit::kMfma;
uint32_t units;  // a bit for each Unit
std::mutex one_launch;
std::mt19937 entropy;
std::deque<Thread> threads;

// The launch in progress.
const Launch* current;
const std::function<void()>* kernel;
Dims block;
uint32_t running;
std::vector<uint8_t> lds;
thread_local bool in_kernel;
const char* broken_rule;

void expect(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

uint64_t stop_at(Stop stop, uint32_t word = 0, uint32_t source = 0) {
  Thread& self = threads[thread_id()];
  self.stop = stop;
  self.word = word;
  self.source = source;
  Fiber::suspend();
  return self.answer;
}

void run_thread() {
  (*kernel)();
  stop_at(Stop::kEnd);
}

// Runs the wave that starts at thread `first` to its next barrier, or to its end.
Stop run_wave(uint32_t first) {
  const uint32_t lanes = device.wave_size;
  for (const uint32_t turn = entropy();;) {
    for (uint32_t i = 0; i < lanes; ++i) {
      running = first + (i ^ turn) % lanes;
      in_kernel = true;
      threads[running].fiber.resume();
      in_kernel = false;
    }
    expect(!broken_rule, broken_rule);
    const Stop stop = threads[first].stop;
    uint64_t votes = 0;
    for (uint32_t lane = 0; lane < lanes; ++lane) {
      expect(threads[first + lane].stop == stop,
             "the lanes of a wave diverged at a wave operation");
      votes |= uint64_t{threads[first + lane].word != 0} << lane;
    }
    if (stop == Stop::kBarrier || stop == Stop::kEnd) return stop;
    if (stop == Stop::kMatrix) {
      Operands* all[64];
      for (uint32_t lane = 0; lane < lanes; ++lane) all[lane] = threads[first + lane].operands;
      multiply_lanes(all, lanes, unit);
    }
    for (uint32_t lane = 0; lane < lanes; ++lane) {
      Thread& thread = threads[first + lane];
      expect(thread.source < lanes, "a shuffle names a lane outside the wave");
      thread.answer = stop == Stop::kBallot ? votes : threads[first + thread.source].word;
    }
  }
}

template <class T>
std::vector<T> shuffled(size_t count) {
  std::vector<T> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), entropy);
  return order;
}

void run_workgroup() {
  // Shared memory starts as NaN, and is followed by a guard.
  constexpr size_t kGuard = 4096;
  lds.assign(current->shared_bytes + kGuard, 0xff);
  for (Stop stop = Stop::kBarrier; stop != Stop::kEnd;) {
    bool first = true;
    for (uint32_t wave : shuffled<uint32_t>(current->threads / device.wave_size)) {
      const Stop own = run_wave(wave * device.wave_size);
      expect(first || own == stop, "some waves ended while others wait at a barrier");
      stop = own;
      first = false;
    }
  }
  expect(std::count(lds.end() - kGuard, lds.end(), 0xff) == kGuard,
         "a write overran shared memory");
}

template <class T>
T device_only(const T& value) {
  expect(in_kernel, "host code called a device function");
  return value;
}

}  // namespace

void report(const char* rule) noexcept { broken_rule = rule; }

uint32_t wave_size() { return device_only(device.wave_size); }
uint32_t thread_id() { return device_only(running); }
uint32_t block_threads() { return device_only(current)->threads; }
Dims block_id() { return device_only(block); }
Dims grid_size() { return device_only(current)->grid; }
void* shared_memory() { return device_only(lds.data()); }
void barrier() { stop_at(Stop::kBarrier); }
void wave_barrier() { stop_at(Stop::kWaveBarrier); }

uint32_t shuffle_word(uint32_t word, uint32_t lane, uint32_t lanes) {
  const uint32_t leader = running & (device.wave_size - lanes);
  return stop_at(Stop::kShuffle, word, lane < lanes ? leader + lane : device.wave_size);
}

uint64_t ballot(bool vote) { return stop_at(Stop::kBallot, vote); }

MatrixUnit matrix_unit() { return device_only(unit); }
bool has(Unit wanted) { return device_only(units) >> int(wanted) & 1; }

void matrix_instruction(Operands& own) {
  threads[running].operands = &own;
  stop_at(Stop::kMatrix);
}

Device current_device() { return device; }
uint32_t compiled_features() { return units >> int(Unit::kMultipass) & 1 ? kMultipass : 0; }

void run_grid(const Launch& shape, const std::function<void()>& body) {
  const std::lock_guard<std::mutex> lock(one_launch);
  const Dims grid = shape.grid;
  expect(grid.x && grid.y && grid.z, "the grid is empty");
  expect(grid.y <= 65535 && grid.z <= 65535, "grid y and z end at 65,535");
  expect(uint64_t{grid.x} * shape.threads <= UINT32_MAX, "grid x has 2^32 threads or more");
  expect(shape.threads && shape.threads <= 1024 && shape.threads % device.wave_size == 0,
         "a workgroup is whole waves, and at most 1,024 threads");
  expect(shape.shared_bytes <= 64 << 10, "a workgroup has 64 KiB of LDS");
  current = &shape;
  kernel = &body;
  broken_rule = nullptr;
  while (threads.size() < shape.threads) threads.emplace_back();
  try {
    for (uint64_t id : shuffled<uint64_t>(uint64_t{grid.x} * grid.y * grid.z)) {
      block = {DieMapping(device.die_count).remap(id % grid.x, grid.x),
               uint32_t(id / grid.x % grid.y), uint32_t(id / grid.x / grid.y)};
      run_workgroup();
    }
  } catch (...) {
    threads.clear();  // They are stuck inside the kernel.
    throw;
  }
}

// One of gfx908, gfx90a, gfx942, gfx950, gfx1030, gfx1100 and gfx1201.
extern "C" void emulate_device(const char* name, uint32_t compute_units) {
  const std::string arch = name;
  unit = arch == "gfx1030"   ? MatrixUnit::kNone
         : arch == "gfx1100" ? MatrixUnit::kWmma11
         : arch == "gfx1201" ? MatrixUnit::kWmma12
                             : MatrixUnit::kMfma;
  const auto bit = [](Unit which, bool present) { return uint32_t{present} << int(which); };
  const bool any = unit != MatrixUnit::kNone, mi100 = arch == "gfx908", mi200 = arch == "gfx90a",
             mi300 = arch == "gfx942";
  units = bit(Unit::kAny, any) | bit(Unit::kBFloat16, any && !mi100) |
          bit(Unit::kHalfSubnormals, any && !mi100 && !mi200) |
          bit(Unit::kMultipass, any && !mi200) | bit(Unit::kFloat32, unit == MatrixUnit::kMfma) |
          bit(Unit::kTf32, mi300) | bit(Unit::kPruned, mi300 || arch == "gfx950");
  device = {unit == MatrixUnit::kMfma ? 64u : 32u, compute_units,
            mi300              ? 6u
            : arch == "gfx950" ? 8u
                               : 1u};
}

}  // namespace jsr::gpu
