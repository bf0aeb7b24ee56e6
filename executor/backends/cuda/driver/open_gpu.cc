// The Gpu interface on a real device.
#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "base/fail.h"
#include "executor/backends/cuda/driver/kernel_loader.h"
#include "executor/backends/cuda/driver/nvrtc.h"
#include "executor/backends/cuda/driver/stream.h"
#include "executor/backends/cuda/libraries/attention.h"
#include "executor/backends/cuda/libraries/convolution.h"
#include "executor/backends/cuda/libraries/matmul.h"

namespace gradgraph::engine::cuda {
namespace {

int get_attribute(CUdevice device, CUdevice_attribute attribute) {
  int value = 0;
  GRADGRAPH_CALL_DRIVER(cuDeviceGetAttribute, &value, attribute, device);
  return value;
}

int get_architecture(CUdevice device) {
  return 10 * get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
         get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

GpuProperties query_properties(CUdevice device) {
  std::array<char, 256> name{};
  GRADGRAPH_CALL_DRIVER(cuDeviceGetName, name.data(), name.size(), device);
  std::size_t memory_bytes = 0;
  GRADGRAPH_CALL_DRIVER(cuDeviceTotalMem, &memory_bytes, device);
  return {.name = name.data(),
          .multiprocessor_count = get_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          .max_shared_bytes =
              get_attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
          .has_bf16 = get_architecture(device) >= 80,
          .memory_bytes = static_cast<std::int64_t>(memory_bytes)};
}

/// The primary context is the one that the CUDA runtime, and so every other library, uses.
CUcontext retain_primary_context(CUdevice device) {
  CUcontext context = nullptr;
  GRADGRAPH_CALL_DRIVER(cuDevicePrimaryCtxRetain, &context, device);
  return context;
}

class DriverGpu : public Gpu {
 public:
  explicit DriverGpu(CUdevice device)
      : properties_(query_properties(device)),
        context_(retain_primary_context(device)),
        disk_cache_(get_cache_directory()),
        kernel_loader_(context_, get_architecture(device), properties_.max_shared_bytes,
                       disk_cache_),
        cudnn_(absl::StrCat(properties_.name, " sm_", get_architecture(device), " x",
                            properties_.multiprocessor_count, " NVRTC ", get_nvrtc_version()),
               disk_cache_) {}

  const GpuProperties& get_properties() const override { return properties_; }

  std::shared_ptr<std::byte> allocate(std::int64_t byte_count) override {
    const ContextScope scope(context_);
    CUdeviceptr address = 0;
    const CUresult result =
        GRADGRAPH_DRIVER(cuMemAlloc)(&address, std::max<std::int64_t>(byte_count, 1));
    if (result == CUDA_ERROR_OUT_OF_MEMORY || byte_count > properties_.memory_bytes) {
      std::size_t free_bytes = 0;
      std::size_t total_bytes = 0;
      GRADGRAPH_CALL_DRIVER(cuMemGetInfo, &free_bytes, &total_bytes);
      fail(ErrorCode::out_of_memory, "out of GPU memory: cannot allocate ", byte_count,
           " bytes on ", properties_.name, ", where ", free_bytes, " of ", total_bytes,
           " bytes are free");
    }
    check_driver_result(result, "cuMemAlloc");
    const auto release = [](std::byte* data) {
      return GRADGRAPH_DRIVER(cuMemFree)(reinterpret_cast<CUdeviceptr>(data));
    };
    return {std::bit_cast<std::byte*>(address), DriverDeleter<std::byte*>{context_, release}};
  }

  std::shared_ptr<std::byte> allocate_pinned(std::int64_t byte_count) override {
    const ContextScope scope(context_);
    void* address = nullptr;
    const CUresult result =
        GRADGRAPH_DRIVER(cuMemHostAlloc)(&address, std::max<std::int64_t>(byte_count, 1),
                                         CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
      fail(ErrorCode::out_of_memory, "cannot allocate ", byte_count,
           " bytes of pinned host memory");
    check_driver_result(result, "cuMemHostAlloc");
    return {static_cast<std::byte*>(address),
            DriverDeleter<void*>{context_, GRADGRAPH_DRIVER(cuMemFreeHost)}};
  }

  std::unique_ptr<Stream> create_stream() override {
    return std::make_unique<DriverStream>(context_);
  }

  std::vector<std::unique_ptr<Operation>> compile(std::span<const KernelSource> sources) override {
    for (const KernelSource& source : sources) check_launch_limits(source, properties_);
    return kernel_loader_.load_kernels(sources);
  }

  std::optional<LibraryCall> prepare_matmul(const MatmulSpec& spec) override {
    const ContextScope scope(context_);
    return cublas_.prepare_matmul(spec);
  }

  std::optional<LibraryCall> prepare_convolution(const ConvolutionSpec& spec) override {
    const ContextScope scope(context_);
    return prepare_cudnn_convolution(cudnn_, spec);
  }

  std::optional<LibraryCall> prepare_attention(const AttentionSpec& spec) override {
    if (!properties_.has_bf16) return std::nullopt;
    const ContextScope scope(context_);
    return prepare_cudnn_attention(cudnn_, spec);
  }

 private:
  GpuProperties properties_;
  CUcontext context_;
  DiskCache disk_cache_;
  KernelLoader kernel_loader_;
  CublasLt cublas_;
  CudnnPlanner cudnn_;
};

}  // namespace

std::shared_ptr<Gpu> open_gpu(int index) {
  static std::mutex mutex;
  // Never destroyed: at exit, NVIDIA's libraries may have shut down before their handles.
  static auto* const gpus = new std::map<int, std::shared_ptr<Gpu>>;
  const std::scoped_lock lock(mutex);
  if (!gpus->contains(index)) gpus->emplace(index, std::make_shared<DriverGpu>(find_device(index)));
  return gpus->at(index);
}

}  // namespace gradgraph::engine::cuda
