// What the convolution kernels share.
#pragma once

#include "executor/backends/cpu/kernels/window_iterator.h"
#include "executor/ir/view.h"

namespace gradgraph::engine {

/// Which of the input, the weights and the output is computed from the other two.
enum class ConvDirection : std::uint8_t { forward, input_gradient, weight_gradient };

/// Images are dense and channels-last. Weights are [window..., input channels / groups, output
/// channels].
struct ConvShape {
  ConvDirection direction;
  DType dtype;
  Window window;
  std::int64_t batch;
  std::int64_t input_channels;
  std::int64_t output_channels;
};

}  // namespace gradgraph::engine
