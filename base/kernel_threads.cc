#include "base/kernel_threads.h"

#include <algorithm>
#include <utility>

namespace gradgraph {
namespace {

thread_local const ScopedKernelThreads* current_threads = nullptr;

}  // namespace

ScopedKernelThreads::ScopedKernelThreads(int count, ParallelFor run_in_parallel)
    : count_(count),
      run_in_parallel_(run_in_parallel),
      previous_(std::exchange(current_threads, this)) {}

ScopedKernelThreads::~ScopedKernelThreads() { current_threads = previous_; }

int ScopedKernelThreads::choose_part_count(std::int64_t multiply_adds) {
  // Several microseconds, which is more than a parallel loop costs.
  constexpr std::int64_t min_multiply_adds_per_part = 50'000;
  if (multiply_adds < 2 * min_multiply_adds_per_part || current_threads == nullptr) return 1;
  return static_cast<int>(
      std::min<std::int64_t>(multiply_adds / min_multiply_adds_per_part, current_threads->count_));
}

void ScopedKernelThreads::run_parts(int part_count, absl::FunctionRef<void(int part)> body) {
  if (part_count == 1) return body(0);
  current_threads->run_in_parallel_(part_count, [&](int part) {
    const ScopedKernelThreads serial(1, nullptr);
    body(part);
  });
}

}  // namespace gradgraph
