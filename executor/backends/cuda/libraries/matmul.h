// Matrix multiplication with cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <mutex>

#include "executor/backends/cuda/runtime/gpu.h"

namespace gradgraph::engine::cuda {

/// One for each device. It loads the library at the first matmul, and never destroys its handle.
class CublasLt {
 public:
  /// Implements `Gpu::prepare_matmul`. The device's context must be current.
  std::optional<LibraryCall> prepare_matmul(const MatmulSpec& spec);

 private:
  cublasLtHandle_t get_handle();

  std::mutex mutex_;
  cublasLtHandle_t handle_ = nullptr;
};

}  // namespace gradgraph::engine::cuda
