// The checks that keep Winograd convolution about as accurate as direct convolution.
//
// Winograd's rounding error is proportional to the largest input in a 6x6 tile, whereas a direct
// sum's is proportional to its own terms. These functions find the results for which that matters,
// and compute them directly. All operands are finite, and laid out as in ConvShape.
#pragma once

#include "executor/backends/cpu/kernels/convolution.h"

namespace gradgraph::engine::simd {

/// Weights are generic if every output depends on its whole window, and has no sign or exact value
/// that a user could rely on. This is false for a filter of one sign, and for weights that are all
/// multiples of 1/256. It usually reads few of them, and leaves zeros to the next two functions.
bool may_weights_be_generic(const ConvShape& shape, const float* weights);
std::int64_t count_zero_weights(const float* weights, std::int64_t count);
/// Large random or f16 weights have a few zeros by chance.
inline std::int64_t get_max_generic_zero_count(const ConvShape& shape) {
  return shape.window.taps() * shape.input_channels * shape.output_channels >> 14;
}

/// The scratch memory of the two functions below.
std::int64_t get_repair_scratch_bytes(const ConvShape& shape);

/// Recomputes each output whose window is zero, or much smaller than the rest of its tile.
void repair_outputs(const ConvShape& shape, const float* images, const float* weights,
                    float* outputs, float* scratch);

/// For each pair of an input and an output channel, the largest of the 36 sums that its gradients
/// were combined from. Their rounding error is proportional to it.
struct ErrorScales {
  float* values;
  std::int64_t row_stride;
};

/// Recomputes each channel that has many gradients far below their error scale, and sets other
/// gradients that are within the rounding error of 0 to 0. Overwrites `scales`.
void repair_weight_gradient(const ConvShape& shape, const float* images, const float* upstream,
                            ErrorScales scales, float* gradient, float* scratch);

}  // namespace gradgraph::engine::simd
