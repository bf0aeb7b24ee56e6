// Compiles kernel source as host C++, and runs its threads as fibers.
#pragma once

#include "executor/backends/cuda/runtime/gpu.h"
#include "tests/cuda/host_shim.h"

namespace gradgraph::engine::cuda {

/// As an f16, bf16, f32 or f64, a run of these bytes is a NaN.
inline constexpr std::byte poison_byte{0xff};

/// Its code stays loaded until the process exits.
struct HostKernel {
  /// Runs one thread.
  void (*entry)(std::byte* const* operands);
  /// The N of `Operands::p[N]`.
  std::size_t operand_count;
  ShimState* state;
};

/// One for each source. A text is compiled once in a process.
std::vector<HostKernel> compile_for_host(std::span<const KernelSource> sources);

struct LaunchOptions {
  std::int64_t block_count;
  int threads_per_block;
  int shared_bytes;
  /// Runs blocks, warps and lanes in descending order.
  bool is_reversed;
};

/// Only one thread of the process may call it at a time.
void run_on_host(const HostKernel& kernel, const LaunchOptions& options,
                 std::byte* const* operands);

}  // namespace gradgraph::engine::cuda
