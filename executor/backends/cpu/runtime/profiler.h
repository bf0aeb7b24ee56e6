// Timing the steps of a run.
#pragma once

#include <chrono>

#include "executor/backends/cpu/runtime/block.h"
#include "executor/profile.h"

namespace gradgraph::engine {

class Profiler {
 public:
  explicit Profiler(int threads);

  /// The profiler for the bodies of the loop that this thread is entering, if they are timed.
  static Profiler* take_loop_profiler();

  void time(const StepLabel& label, const Kernel& kernel, Pointers operands);
  /// `block` is the one whose steps were timed.
  Profile finish(const Block& block) const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Event {
    const StepLabel* label;
    Clock::time_point start;
    Clock::time_point end;
  };

  /// One for each thread, on a cache line of its own.
  struct alignas(128) Log {
    std::vector<Event> events;
  };

  std::vector<Log> logs_;
  Clock::time_point origin_;
};

}  // namespace gradgraph::engine
