// Worker threads that tolerate losing their cores to other processes.
//
// Each part of a parallel loop is posted to one worker, so that it finds its data in that core's
// cache. A thread that has finished its part steals those that have not started. So a loop waits
// only for workers that were preempted inside a part, and a waiting thread soon frees its core.
#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>
#include <vector>

namespace gradgraph::engine {

/// Serves the one thread that calls `run`.
class ThreadPool {
 public:
  /// If a worker cannot be started, the other threads run its parts.
  explicit ThreadPool(int worker_count);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int get_worker_count() const { return static_cast<int>(workers_.size()); }

  /// As `run_in_parallel`. The caller runs part 0, so there may be one more part than workers.
  void run(int part_count, absl::FunctionRef<void(int part)> body);

 private:
  /// A pair of cache lines, which x86 CPUs prefetch together.
  static constexpr std::size_t padding_bytes = 128;

  struct Job;
  enum class PartState : std::uint8_t { finished, posted, running };

  struct Waiter {
    std::atomic<std::uint32_t> is_sleeping = 0;
    /// The CPU on which its thread last ran.
    std::atomic<int> cpu = -1;

    void record_cpu();
    void wake();
  };

  struct alignas(padding_bytes) Worker {
    std::atomic<PartState> state = PartState::finished;
    Waiter waiter;
    /// Valid for the thread that has claimed the part.
    const Job* job = nullptr;
    std::exception_ptr failure;
    std::thread thread;
  };

  /// Whoever makes the condition true must then call `wake`, in sequentially consistent order.
  void wait_until(Waiter& waiter, const auto& condition);
  void sleep_until(Waiter& waiter, absl::FunctionRef<bool()> condition);
  void run_worker(std::size_t index);
  /// Runs the part that is posted to this worker, unless another thread has claimed it.
  void try_run_part(std::size_t index);

  std::vector<Worker> workers_;
  std::atomic<bool> is_stopping_ = false;
  Waiter caller_;
};

}  // namespace gradgraph::engine
