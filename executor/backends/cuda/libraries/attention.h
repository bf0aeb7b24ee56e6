// Fused bf16 attention and its gradient with cuDNN.
#pragma once

#include "executor/backends/cuda/libraries/cudnn_planner.h"

namespace gradgraph::engine::cuda {

/// Implements `Gpu::prepare_attention`.
std::optional<LibraryCall> prepare_cudnn_attention(CudnnPlanner& planner,
                                                   const AttentionSpec& spec);

}  // namespace gradgraph::engine::cuda
