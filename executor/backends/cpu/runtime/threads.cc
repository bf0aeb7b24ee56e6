#include "executor/runtime/threads.h"

#include <absl/cleanup/cleanup.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "executor/backends/cpu/runtime/cpu_quota.h"
#include "executor/backends/cpu/runtime/thread_pool.h"

namespace gradgraph::engine {

namespace {

/// Each thread that calls `run_in_parallel` has a pool of its own. The pointer stays usable in the
/// destructors of global objects, which run after those of thread-local ones.
thread_local ThreadPool* thread_pool = nullptr;
thread_local int current_part = -1;

struct ThreadPoolOwner {
  ~ThreadPoolOwner() { delete std::exchange(thread_pool, nullptr); }
};

/// The workers do not exist in a child, so it abandons their pool.
[[maybe_unused]] const int fork_handler_status =
    pthread_atfork(nullptr, nullptr, [] { thread_pool = nullptr; });

ThreadPool& get_thread_pool(int worker_count) {
  if (thread_pool == nullptr || thread_pool->get_worker_count() < worker_count) {
    thread_local const ThreadPoolOwner owner;
    delete std::exchange(thread_pool, nullptr);
    thread_pool = new ThreadPool(worker_count);
  }
  return *thread_pool;
}

}  // namespace

void run_in_parallel(int part_count, absl::FunctionRef<void(int)> body) {
  if (part_count <= 1 || current_part >= 0) {
    for (int part = 0; part < part_count; ++part) body(part);
    return;
  }
  get_thread_pool(part_count - 1).run(part_count, [&](int part) {
    current_part = part;
    const absl::Cleanup reset_part = [] { current_part = -1; };
    body(part);
  });
}

int get_current_part() { return current_part; }

int choose_thread_count(int threads, std::int64_t cycles) {
  // Starting and joining a parallel loop takes about 4,000 cycles.
  constexpr std::int64_t min_cycles_per_thread = 6000;
  return static_cast<int>(std::clamp<std::int64_t>(cycles / min_cycles_per_thread, 1, threads));
}

int get_available_thread_count(int requested) {
  if (current_part >= 0 || omp_in_parallel() != 0 || omp_get_max_active_levels() == 0) return 1;
  // More threads than a container's quota would be throttled. OMP_NUM_THREADS overrides it.
  static const int cpu_quota =
      (std::getenv("OMP_NUM_THREADS") == nullptr ? read_cpu_quota() : std::nullopt)
          .value_or(std::numeric_limits<int>::max());
  return std::min(requested > 0 ? requested : std::min(omp_get_max_threads(), cpu_quota),
                  omp_get_thread_limit());
}

}  // namespace gradgraph::engine
