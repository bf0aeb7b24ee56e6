// Winograd convolution outside a tile loop, as independent convolutions that threads share: one for
// each slice of the filters and each range of images or rows.
#pragma once

#include "executor/backends/cpu/kernels/convolution.h"
#include "executor/backends/cpu/kernels/kernel.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {

struct WinogradPartition {
  /// Of output channels. The weights are stored slice after slice, each dense.
  std::vector<Range> slices;
  /// Of images, or if there is only one, of output rows.
  std::vector<Range> pixel_ranges;
};

/// For a forward convolution. Empty if it would leave too many threads idle.
std::optional<WinogradPartition> partition_winograd(const ConvShape& shape, int threads);

/// Operands: the images, the sliced weights, the result.
KernelWithScratch prepare_parallel_winograd(const ConvShape& shape,
                                            const WinogradPartition& partition, bool in_bf16,
                                            int threads);

/// Restricts `axis` to a range of its outputs. Returns the inputs that those read.
Range restrict_to_outputs(WindowAxis& axis, Range outputs);

}  // namespace gradgraph::engine
