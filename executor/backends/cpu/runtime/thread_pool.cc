#include "executor/backends/cpu/runtime/thread_pool.h"

#include <hwy/cache_control.h>
#include <linux/futex.h>
#include <omp.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cfenv>
#include <chrono>
#include <span>
#include <utility>

namespace gradgraph::engine {
namespace {

using Clock = std::chrono::steady_clock;

/// Sleeping and waking cost about this much, so every wait spins this long.
constexpr std::chrono::microseconds short_spin{10};
/// A thread that has a core to itself spins through the serial parts of a step.
constexpr std::chrono::microseconds long_spin{1000};

/// Whether the kernel has preempted this thread since the last call, or twice in the recent past.
bool is_core_contended() {
  constexpr std::chrono::milliseconds window{25};
  thread_local std::int64_t preemption_count = 0;
  thread_local std::array<Clock::time_point, 2> preemption_times{};
  rusage usage{};
  getrusage(RUSAGE_THREAD, &usage);
  const Clock::time_point now = Clock::now();
  if (std::exchange(preemption_count, usage.ru_nivcsw) == usage.ru_nivcsw)
    return now - preemption_times[0] < window;
  preemption_times = {preemption_times[1], now};
  return true;
}

bool spin_until(Clock::duration timeout, const auto& condition) {
  constexpr int polls_per_clock_read = 32;
  for (Clock::time_point deadline;;) {
    for (int poll = 0; poll < polls_per_clock_read; ++poll) {
      if (condition()) return true;
      hwy::Pause();
    }
    const Clock::time_point now = Clock::now();
    if (deadline == Clock::time_point{}) deadline = now + timeout;
    if (now >= deadline) return false;
  }
}

/// With OMP_PROC_BIND, OpenMP pins the main thread, and a worker would inherit that one core.
void apply_openmp_binding(int thread_index) {
  if (omp_get_proc_bind() == omp_proc_bind_false || omp_get_num_places() == 0) return;
  const int place = thread_index % omp_get_num_places();
  std::array<int, CPU_SETSIZE> cpus{};
  const int cpu_count = omp_get_place_num_procs(place);
  if (cpu_count > CPU_SETSIZE) return;
  omp_get_place_proc_ids(place, cpus.data());
  cpu_set_t mask{};
  for (const int cpu : std::span(cpus).first(cpu_count)) CPU_SET(cpu, &mask);
  sched_setaffinity(0, sizeof mask, &mask);
}

}  // namespace

void ThreadPool::Waiter::record_cpu() {
  if (const int current = sched_getcpu(); current != cpu) cpu = current;
}

void ThreadPool::Waiter::wake() {
  if (is_sleeping != 0 && is_sleeping.exchange(0) != 0)
    syscall(SYS_futex, &is_sleeping, FUTEX_WAKE_PRIVATE, 1);
}

void ThreadPool::wait_until(Waiter& waiter, const auto& condition) {
  if (!spin_until(short_spin, condition) &&
      (is_core_contended() || !spin_until(long_spin, condition)))
    sleep_until(waiter, condition);
  waiter.record_cpu();
}

void ThreadPool::sleep_until(Waiter& waiter, absl::FunctionRef<bool()> condition) {
  // Linux often wakes a thread on its waker's CPU, and in a virtual machine may leave both there
  // for seconds while another CPU is idle. So a thread excludes the others' CPUs for as long as it
  // sleeps.
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  cpu_set_t unused = allowed;
  const auto exclude = [&](const Waiter& other) {
    if (const int cpu = other.cpu; &other != &waiter && cpu >= 0) CPU_CLR(cpu, &unused);
  };
  exclude(caller_);
  for (const Worker& worker : workers_) exclude(worker.waiter);
  const bool is_restricted = sched_setaffinity(0, sizeof unused, &unused) == 0;
  waiter.record_cpu();

  // `std::atomic::wait` would yield first, which costs a whole time slice on a shared core.
  for (waiter.is_sleeping = 1; !condition(); waiter.is_sleeping = 1)
    syscall(SYS_futex, &waiter.is_sleeping, FUTEX_WAIT_PRIVATE, 1, nullptr);
  waiter.is_sleeping = 0;

  // A mask that someone else has set meanwhile stays.
  cpu_set_t current{};
  if (is_restricted && sched_getaffinity(0, sizeof current, &current) == 0 &&
      CPU_EQUAL(&current, &unused))
    sched_setaffinity(0, sizeof allowed, &allowed);
}

struct ThreadPool::Job {
  absl::FunctionRef<void(int)> body;
  /// The caller's, so that a result does not depend on which thread computes it.
  femode_t floating_point_mode{};
};

ThreadPool::ThreadPool(int worker_count) : workers_(worker_count) {
  try {
    for (std::size_t index = 0; index < workers_.size(); ++index)
      workers_[index].thread = std::thread([this, index] { run_worker(index); });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): see the declaration.
  }
}

ThreadPool::~ThreadPool() {
  is_stopping_ = true;
  for (Worker& worker : workers_) worker.waiter.wake();
  for (Worker& worker : workers_) {
    if (worker.thread.joinable()) worker.thread.join();
  }
}

void ThreadPool::run(int part_count, absl::FunctionRef<void(int)> body) {
  Job job{body};
  fegetmode(&job.floating_point_mode);
  const std::span workers = std::span(workers_).first(part_count - 1);
  for (Worker& worker : workers) {
    worker.job = &job;
    worker.state.store(PartState::posted, std::memory_order_release);
  }
  std::atomic_thread_fence(std::memory_order_seq_cst);
  for (Worker& worker : workers) worker.waiter.wake();

  std::exception_ptr failure;
  try {
    body(0);
  } catch (...) {
    failure = std::current_exception();
  }
  for (std::size_t index = 0; index < workers.size(); ++index) try_run_part(index);
  for (Worker& worker : workers) {
    wait_until(caller_, [&] { return worker.state == PartState::finished; });
    if (!worker.failure) continue;
    if (!failure) failure = worker.failure;
    worker.failure = nullptr;
  }
  if (failure) std::rethrow_exception(failure);
}

void ThreadPool::run_worker(std::size_t index) {
  apply_openmp_binding(static_cast<int>(index) + 1);
  Worker& worker = workers_[index];
  const auto has_part = [&] { return worker.state == PartState::posted; };
  while (!is_stopping_) {
    wait_until(worker.waiter, [&] { return has_part() || is_stopping_; });
    try_run_part(index);
    for (std::size_t offset = 1; offset < workers_.size() && !has_part(); ++offset)
      try_run_part((index + offset) % workers_.size());
  }
}

void ThreadPool::try_run_part(std::size_t index) {
  Worker& worker = workers_[index];
  PartState expected = PartState::posted;
  if (worker.state != expected ||
      !worker.state.compare_exchange_strong(expected, PartState::running))
    return;
  fesetmode(&worker.job->floating_point_mode);
  try {
    worker.job->body(static_cast<int>(index) + 1);
  } catch (...) {
    worker.failure = std::current_exception();
  }
  worker.state = PartState::finished;
  caller_.wake();
}

}  // namespace gradgraph::engine
