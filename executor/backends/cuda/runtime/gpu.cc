#include "executor/backends/cuda/runtime/gpu.h"

#include <limits>

#include "base/fail.h"

namespace gradgraph::engine::cuda {

void check_launch_limits(const KernelSource& source, const GpuProperties& properties) {
  const auto check_range = [](const char* name, std::int64_t value, std::int64_t min,
                              std::int64_t max) {
    if (value < min || value > max)
      fail(ErrorCode::internal, "a kernel's ", name, " must be from ", min, " to ", max, ", got ",
           value);
  };
  check_range("block_count", source.block_count, 0, std::numeric_limits<std::int32_t>::max());
  check_range("threads_per_block", source.threads_per_block, 1, 1024);
  check_range("shared_bytes", source.shared_bytes, 0, properties.max_shared_bytes);
}

}  // namespace gradgraph::engine::cuda
