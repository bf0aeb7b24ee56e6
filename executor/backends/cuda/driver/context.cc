#include "executor/backends/cuda/driver/context.h"

#include "base/fail.h"
#include "executor/backends/cuda/runtime/gpu.h"

namespace gradgraph::engine::cuda {
namespace {

/// A driver runs the cubins of every toolkit with its major version.
constexpr int required_major_version = CUDA_VERSION / 1000;

std::string describe_result(CUresult result) {
  const char* name = nullptr;
  const char* description = nullptr;
  GRADGRAPH_DRIVER(cuGetErrorName)(result, &name);
  GRADGRAPH_DRIVER(cuGetErrorString)(result, &description);
  if (!name || !description) return absl::StrCat("error ", result);
  return absl::StrCat(description, " (", name, ")");
}

}  // namespace

const SharedLibrary& load_driver() {
  static const SharedLibrary library("libcuda.so.1", "the NVIDIA driver, which a GPU needs");
  return library;
}

void check_driver_result(CUresult result, const char* function_name) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    fail(ErrorCode::out_of_memory, "out of GPU memory in ", function_name);
  fail(ErrorCode::internal, "CUDA driver: ", function_name, " failed: ", describe_result(result));
}

int count_gpus() {
  int version = 0;
  const CUresult version_result = GRADGRAPH_DRIVER(cuDriverGetVersion)(&version);
  if (version_result == CUDA_SUCCESS && version / 1000 < required_major_version)
    fail(ErrorCode::not_found, "the NVIDIA driver is too old: it supports CUDA ", version / 1000,
         ".", version % 1000 / 10, ", and the CUDA back end needs ", required_major_version, ".0");
  if (const CUresult result = GRADGRAPH_DRIVER(cuInit)(0); result != CUDA_SUCCESS)
    fail(ErrorCode::not_found, "no GPU is available: ", describe_result(result));

  int device_count = 0;
  GRADGRAPH_CALL_DRIVER(cuDeviceGetCount, &device_count);
  return device_count;
}

CUdevice find_device(int index) {
  const int device_count = count_gpus();
  if (index < 0 || index >= device_count)
    fail(ErrorCode::not_found, "there is no GPU with index ", index,
         ": the number of visible CUDA devices is ", device_count);
  CUdevice device = 0;
  GRADGRAPH_CALL_DRIVER(cuDeviceGet, &device, index);
  return device;
}

}  // namespace gradgraph::engine::cuda
