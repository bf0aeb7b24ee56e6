#include "executor/backends/cpu/runtime/profiler.h"

#include <algorithm>
#include <utility>

#include "base/hash_map.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

thread_local Profiler* loop_profiler = nullptr;

void list_steps(const Block& block, int depth, Profile& profile,
                HashMap<const StepLabel*, std::size_t>& indices) {
  for (const StepLabel& label : block.labels) {
    indices[&label] = profile.steps.size();
    profile.steps.push_back(
        {.name = label.name, .kernel = label.kernel, .result = label.result, .depth = depth});
    if (!label.profile_children) continue;
    for (const Block* body : label.bodies) list_steps(*body, depth + 1, profile, indices);
  }
}

}  // namespace

Profiler::Profiler(int threads) : logs_(threads) {
  // Touching the memory now keeps page faults out of the times.
  constexpr std::size_t reserved_event_count = 8192;
  for (Log& log : logs_) {
    log.events.resize(reserved_event_count);
    log.events.clear();
  }
  origin_ = Clock::now();
}

Profiler* Profiler::take_loop_profiler() { return std::exchange(loop_profiler, nullptr); }

void Profiler::time(const StepLabel& label, const Kernel& kernel, Pointers operands) {
  if (label.profile_children) loop_profiler = this;
  const Clock::time_point start = Clock::now();
  kernel.run(operands);
  const Clock::time_point end = Clock::now();
  logs_[logs_.size() > 1 ? std::max(get_current_part(), 0) : 0].events.push_back(
      {&label, start, end});
}

Profile Profiler::finish(const Block& block) const {
  Profile profile;
  HashMap<const StepLabel*, std::size_t> indices;
  list_steps(block, 0, profile, indices);
  using Microseconds = std::chrono::duration<double, std::micro>;
  for (int thread = 0; thread < std::ssize(logs_); ++thread) {
    for (const Event& event : logs_[thread].events) {
      profile.events.push_back({indices.at(event.label), thread,
                                Microseconds(event.start - origin_).count(),
                                Microseconds(event.end - event.start).count()});
    }
  }
  return profile;
}

}  // namespace gradgraph::engine
