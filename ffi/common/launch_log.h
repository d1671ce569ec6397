// The names of the kernels that a back end has run, which the self-check compares with its cases.
#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace jsr {

// Hidden, so that each back end in a process has its own.
class __attribute__((visibility("hidden"))) LaunchLog {
 public:
  static void record(const char* kernel) {
    if (!is_enabled_.load(std::memory_order_relaxed)) return;
    const std::lock_guard<std::mutex> lock(mutex_);
    names_.insert(kernel);
  }

  // Starts or stops recording, and returns the names so far, each followed by a newline.
  static std::string reset(bool is_enabled) {
    const std::lock_guard<std::mutex> lock(mutex_);
    is_enabled_ = is_enabled;
    std::string lines;
    for (const std::string& name : std::exchange(names_, {})) lines += name + "\n";
    return lines;
  }

 private:
  static inline std::atomic<bool> is_enabled_;
  static inline std::mutex mutex_;
  static inline std::set<std::string> names_;
};

}  // namespace jsr
