// Runs a kernel's blocks one after another, with a fiber for each thread.
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/memory.h"
#include "tests/cuda/emulated_gpu_kernel.h"

namespace gradgraph::engine::cuda {
namespace {

constexpr int warp_size = 32;
constexpr int max_thread_count = 1024;
/// A GPU thread has at most 512 KiB of local memory. Pages are committed only when touched.
constexpr std::size_t stack_bytes = 1 << 20;

#ifdef __x86_64__
// swapcontext makes a system call for the signal mask, which costs more than most threads' work.
using FiberContext = void*;

/// Saves the callee-saved registers on the current stack, and restores those of `to`.
[[gnu::naked, gnu::noinline]] void switch_context(FiberContext* /*from*/, FiberContext* /*to*/) {
  asm("push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
      "mov %rsp, (%rdi); mov (%rsi), %rsp;"
      "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");
}

void initialize_context(FiberContext& context, std::byte* stack, std::size_t size,
                        void (*entry)()) {
  // From the top: a null return address for `entry`, `entry` itself, and six registers.
  auto** const top = reinterpret_cast<void**>(stack + size);
  top[-1] = nullptr;
  top[-2] = reinterpret_cast<void*>(entry);
  context = static_cast<void*>(top - 8);
}
#else
using FiberContext = ucontext_t;

void switch_context(FiberContext* from, FiberContext* to) { ::swapcontext(from, to); }

void initialize_context(FiberContext& context, std::byte* stack, std::size_t size,
                        void (*entry)()) {
  ::getcontext(&context);
  context.uc_stack = {.ss_sp = stack, .ss_flags = 0, .ss_size = size};
  ::makecontext(&context, entry, 0);
}
#endif

/// The compiler cannot see which registers and memory a call through this changes.
void (*const volatile switch_fiber)(FiberContext*, FiberContext*) = switch_context;

enum class ThreadStatus : std::uint8_t { runnable, waiting, exited };

struct Thread {
  FiberContext context;
  std::byte* stack;
  ThreadStatus status;
  Collective collective;
  int source_lane;
  std::uint64_t value;
  std::uint64_t result;
};

struct Scheduler {
  FiberContext context;
  std::array<Thread, max_thread_count> threads;
  Thread* current;
  const HostKernel* kernel;
  std::byte* const* operands;
} scheduler;

void run_current_thread() {
  scheduler.kernel->entry(scheduler.operands);
  scheduler.current->status = ThreadStatus::exited;
  switch_fiber(&scheduler.current->context, &scheduler.context);
}

std::uint64_t wait_for_collective(Collective collective, std::uint64_t value, int source_lane) {
  Thread& thread = *scheduler.current;
  thread.status = ThreadStatus::waiting;
  thread.collective = collective;
  thread.value = value;
  thread.source_lane = source_lane;
  switch_fiber(&thread.context, &scheduler.context);
  return thread.result;
}

void start_thread(int index) {
  Thread& thread = scheduler.threads[index];
  if (!thread.stack) {
    void* const stack = ::mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (stack == MAP_FAILED) fail_out_of_memory();
    ::mprotect(stack, 1, PROT_NONE);  // The guard page.
    thread.stack = static_cast<std::byte*>(stack);
  }
  // The offset keeps the tops of the stacks in different cache sets.
  initialize_context(thread.context, thread.stack, stack_bytes - index * 192, run_current_thread);
  thread.status = ThreadStatus::runnable;
}

bool is_waiting(const Thread& thread) { return thread.status == ThreadStatus::waiting; }

/// Completes the warp operation that `lanes` wait for. Returns false if there is none.
bool complete_warp_operation(std::span<Thread> lanes) {
  const auto first = std::ranges::find_if(lanes, is_waiting);
  if (first == lanes.end()) return false;
  std::uint64_t ballot = 0;
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    if (!is_waiting(lanes[i])) continue;
    if (lanes[i].collective != first->collective)
      fail(ErrorCode::internal, "the lanes of a warp wait for different collective operations");
    ballot |= (lanes[i].value & 1) << i;
  }
  if (first->collective == Collective::barrier) return false;
  for (Thread& lane : lanes) {
    const std::size_t source = lane.source_lane;
    if (lane.collective == Collective::ballot) {
      lane.result = ballot;
    } else {
      // The value of an exited or absent lane is undefined.
      lane.result = source < lanes.size() && is_waiting(lanes[source]) ? lanes[source].value : -1;
    }
  }
  for (Thread& lane : lanes)
    if (is_waiting(lane)) lane.status = ThreadStatus::runnable;
  return true;
}

/// Releases the threads that wait at a barrier. Returns false if all have exited.
bool complete_barrier(std::span<Thread> threads) {
  const bool is_any_true = std::ranges::any_of(
      threads, [](const Thread& thread) { return is_waiting(thread) && thread.value != 0; });
  bool is_any_waiting = false;
  for (Thread& thread : threads) {
    if (!is_waiting(thread)) continue;
    thread.status = ThreadStatus::runnable;
    thread.result = is_any_true;
    is_any_waiting = true;
  }
  return is_any_waiting;
}

template <class Index>
Index get_ordered_index(Index index, Index count, bool is_reversed) {
  return is_reversed ? count - 1 - index : index;
}

/// Each warp runs up to the next barrier before another starts, so a missing barrier shows.
void run_block(int thread_count, bool is_reversed) {
  const std::span<Thread> threads(scheduler.threads.data(), thread_count);
  for (int i = 0; i < thread_count; ++i) start_thread(i);
  const int warp_count = divide_up(thread_count, warp_size);
  do {
    for (int warp = 0; warp < warp_count; ++warp) {
      const int first = get_ordered_index(warp, warp_count, is_reversed) * warp_size;
      const int lane_count = std::min(warp_size, thread_count - first);
      do {
        for (int lane = 0; lane < lane_count; ++lane) {
          const int index = first + get_ordered_index(lane, lane_count, is_reversed);
          if (threads[index].status != ThreadStatus::runnable) continue;
          scheduler.current = &threads[index];
          scheduler.kernel->state->thread_index = index;
          switch_fiber(&scheduler.context, &threads[index].context);
        }
      } while (complete_warp_operation(threads.subspan(first, lane_count)));
    }
  } while (complete_barrier(threads));
}

}  // namespace

void run_on_host(const HostKernel& kernel, const LaunchOptions& options,
                 std::byte* const* operands) {
  constexpr int guard_bytes = 4096;
  const std::shared_ptr<std::byte> shared = allocate(options.shared_bytes + guard_bytes);
  const std::span<std::byte> guard(shared.get() + options.shared_bytes, guard_bytes);
  std::ranges::fill(guard, poison_byte);
  scheduler.kernel = &kernel;
  scheduler.operands = operands;
  *kernel.state = {0, 0, reinterpret_cast<char*>(shared.get()), wait_for_collective, false};
  for (std::int64_t i = 0; i < options.block_count; ++i) {
    std::fill_n(shared.get(), options.shared_bytes, poison_byte);
    kernel.state->block_index = get_ordered_index(i, options.block_count, options.is_reversed);
    run_block(options.threads_per_block, options.is_reversed);
  }
  if (kernel.state->has_misaligned_access)
    fail(ErrorCode::internal, "a kernel accessed a misaligned address");
  if (std::ranges::count(guard, poison_byte) != guard_bytes)
    fail(ErrorCode::internal, "a kernel wrote past its ", options.shared_bytes,
         " bytes of shared memory");
}

}  // namespace gradgraph::engine::cuda
