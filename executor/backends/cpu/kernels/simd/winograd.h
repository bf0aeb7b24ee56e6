// 3x3 convolution by Winograd's F(4x4, 3x3), which takes a quarter of the multiplications.
#pragma once

#include "executor/backends/cpu/kernels/convolution.h"
#include "executor/backends/cpu/kernels/kernel.h"

namespace gradgraph::engine::simd {

/// Whether the shape is supported, and faster than with a direct convolution.
bool is_winograd_profitable(const ConvShape& shape);

/// Whether this CPU multiplies the transforms of this shape faster in bf16.
bool is_bf16_winograd_profitable(const ConvShape& shape);

/// For the forward direction and the weights' gradient, with the operands of a patch convolution.
/// The transforms would propagate a NaN or an infinity to other pixels, so a non-finite result is
/// recomputed by the patch convolution. winograd_guards.h has the checks on finite results.
KernelWithScratch prepare_winograd(const ConvShape& shape, bool in_bf16);

}  // namespace gradgraph::engine::simd
