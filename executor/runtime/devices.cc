// From a Device to its back end, and copying tensors there.

#include <dlfcn.h>

#include <mutex>

#include "base/fail.h"
#include "base/hash_map.h"
#include "executor/runtime/backend.h"

namespace gradgraph {
namespace engine {
namespace {

struct RegisteredBackends {
  std::mutex mutex;
  HashMap<int, Backend*> by_index;
};

RegisteredBackends& get_registered_backends() {
  static auto* const backends = new RegisteredBackends;
  return *backends;
}

/// The core library's search path includes its own directory, where the plugin is installed.
const CudaPlugin& get_cuda_plugin() {
  static const CudaPlugin* const plugin = [] {
    void* const library =
        dlopen("libgradgraph_cuda.so." GRADGRAPH_SOVERSION, RTLD_NOW | RTLD_NODELETE);
    void* const symbol = library != nullptr ? dlsym(library, "gradgraph_cuda_plugin_1") : nullptr;
    if (symbol == nullptr)
      fail(ErrorCode::not_found,
           "cannot load the CUDA plugin, which -DGRADGRAPH_CUDA=ON builds: ", dlerror());
    return static_cast<const CudaPlugin*>(symbol);
  }();
  return *plugin;
}

}  // namespace

Device resolve_device(const ExecutorOptions& options) {
  if (!options.device.is_cuda() || options.device.index() || !options.ranks) return options.device;
  return Device::cuda(options.ranks->rank() % get_cuda_plugin().count_gpus());
}

Backend& get_backend(const Device& device) {
  if (!device.is_cuda()) return get_cpu_backend();
  const int index = device.index().value_or(0);
  auto& [mutex, by_index] = get_registered_backends();
  const std::scoped_lock lock(mutex);
  Backend*& backend = by_index[index];
  if (backend == nullptr) backend = get_cuda_plugin().create_backend(index).release();
  return *backend;
}

void register_cuda_backend(int index, Backend& backend) {
  auto& [mutex, by_index] = get_registered_backends();
  const std::scoped_lock lock(mutex);
  by_index[index] = &backend;
}

}  // namespace engine

Tensor Tensor::to(const Device& device) const {
  DeviceMemory* const memory = engine::get_backend(device).get_device_memory();
  if (memory == nullptr || find_device_data(memory) != nullptr) return *this;
  const auto mirror = memory->allocate_mirror(byte_count());
  const auto& [on_host, on_device] = *mirror;
  std::copy_n(static_cast<const std::byte*>(data()), byte_count(), on_host.get());
  memory->copy(on_device.get(), on_host.get(), byte_count());
  return view(on_host.get(), type(), Access::read_only, mirror, {memory, on_device.get()});
}

}  // namespace gradgraph
