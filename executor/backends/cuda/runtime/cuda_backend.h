// The CUDA back end, on any implementation of Gpu.
#pragma once

#include "executor/backends/cuda/runtime/gpu.h"
#include "executor/runtime/backend.h"

namespace gradgraph::engine::cuda {

std::unique_ptr<Backend> create_backend(std::shared_ptr<Gpu> gpu);

}  // namespace gradgraph::engine::cuda
