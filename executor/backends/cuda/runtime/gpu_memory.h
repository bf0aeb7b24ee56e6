// A GPU's memory, as parameters and tensors use it.
#pragma once

#include <list>
#include <mutex>

#include "base/device_memory.h"
#include "base/object_pool.h"
#include "executor/backends/cuda/runtime/gpu.h"

namespace gradgraph::engine::cuda {

/// It must outlive all that it has allocated.
class GpuMemory final : public DeviceMemory {
 public:
  explicit GpuMemory(Gpu& gpu) : gpu_(gpu) {}

  std::shared_ptr<std::byte> allocate(std::int64_t byte_count) override {
    return gpu_.allocate(byte_count);
  }
  std::shared_ptr<const Mirror> allocate_mirror(std::int64_t byte_count) override;
  /// On a stream of its own, so that it overlaps with the runs of other threads.
  void copy(void* destination, const void* source, std::int64_t byte_count) override;

 private:
  struct SizedMirror : Mirror {
    std::int64_t byte_count;
  };

  Gpu& gpu_;
  ObjectPool<Stream> copy_streams_;
  std::mutex mutex_;
  /// Freeing device memory waits for the running step, so batches reuse these. The newest is first.
  std::list<SizedMirror> idle_mirrors_;
  std::int64_t idle_bytes_ = 0;
};

}  // namespace gradgraph::engine::cuda
