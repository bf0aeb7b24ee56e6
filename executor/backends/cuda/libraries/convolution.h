// Convolution and its two gradients with cuDNN.
#pragma once

#include "executor/backends/cuda/libraries/cudnn_planner.h"

namespace gradgraph::engine::cuda {

/// Implements `Gpu::prepare_convolution`.
std::optional<LibraryCall> prepare_cudnn_convolution(CudnnPlanner& planner,
                                                     const ConvolutionSpec& spec);

}  // namespace gradgraph::engine::cuda
