// The CUDA driver API: calls with error checks, and a device's primary context.
#pragma once

#include <cuda.h>

#include <memory>

#include "executor/backends/cuda/driver/shared_library.h"

/// A function of the driver API.
#define GRADGRAPH_DRIVER(function) GRADGRAPH_IMPORT(load_driver(), function)
/// Calls one, and throws an Error if it fails.
#define GRADGRAPH_CALL_DRIVER(function, ...) \
  check_driver_result(GRADGRAPH_DRIVER(function)(__VA_ARGS__), #function)

namespace gradgraph::engine::cuda {

const SharedLibrary& load_driver();
void check_driver_result(CUresult result, const char* function_name);

/// Initializes the driver. Throws if it is missing or too old, or has no device with `index`.
CUdevice find_device(int index);

/// Makes `context` current on this thread, and then restores the previous one. It does not throw:
/// if it fails, so does the next call of the driver.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context)
      : is_pushed_(GRADGRAPH_DRIVER(cuCtxPushCurrent)(context) == CUDA_SUCCESS) {}
  ~ContextScope() {
    if (is_pushed_) GRADGRAPH_DRIVER(cuCtxPopCurrent)(nullptr);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool is_pushed_;
};

/// Destroys a driver object in its context. The result is ignored, since every call fails after a
/// device fault and during process exit.
template <class Handle>
struct DriverDeleter {
  void operator()(Handle handle) const {
    const ContextScope scope(context);
    destroy(handle);
  }

  CUcontext context = nullptr;
  CUresult (*destroy)(Handle) = nullptr;
};

template <class Handle>
using DriverObject = std::unique_ptr<std::remove_pointer_t<Handle>, DriverDeleter<Handle>>;

}  // namespace gradgraph::engine::cuda
