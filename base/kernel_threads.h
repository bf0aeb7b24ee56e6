// The threads that a back end lends to the host kernel of an op. Not installed.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace gradgraph {

/// While it exists, the kernels that this thread calls may use `count` threads.
class ScopedKernelThreads {
 public:
  using ParallelFor = void (*)(int part_count, absl::FunctionRef<void(int part)> body);

  ScopedKernelThreads(int count, ParallelFor run_in_parallel);
  ~ScopedKernelThreads();
  ScopedKernelThreads(const ScopedKernelThreads&) = delete;
  ScopedKernelThreads& operator=(const ScopedKernelThreads&) = delete;

  /// How many parts are worth making of this many multiply-adds.
  static int choose_part_count(std::int64_t multiply_adds);
  /// Calls `body` for each part, which must not wait for another. Nested calls get one thread.
  static void run_parts(int part_count, absl::FunctionRef<void(int part)> body);

 private:
  int count_;
  ParallelFor run_in_parallel_;
  const ScopedKernelThreads* previous_;
};

}  // namespace gradgraph
