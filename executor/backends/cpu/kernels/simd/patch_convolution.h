// Convolution as a matmul of patches and weights, for any window and for f64.
#pragma once

#include "executor/backends/cpu/kernels/convolution.h"
#include "executor/backends/cpu/kernels/kernel.h"

namespace gradgraph::engine::simd {

/// Operands: the primitive's two inputs, its output, and scratch. For the input's gradient the
/// weights are transposed, to [output channels, window..., input channels / groups].
KernelWithScratch prepare_patch_convolution(const ConvShape& shape);

}  // namespace gradgraph::engine::simd
