// Compiles generated kernels concurrently, and loads them onto a device.
#pragma once

#include "executor/backends/cuda/driver/context.h"
#include "executor/backends/cuda/driver/disk_cache.h"
#include "executor/backends/cuda/driver/weak_cache.h"
#include "executor/backends/cuda/runtime/gpu.h"

namespace gradgraph::engine::cuda {

struct KernelModule;

class KernelLoader {
 public:
  KernelLoader(CUcontext context, int architecture, int max_shared_bytes, DiskCache& disk_cache)
      : context_(context),
        architecture_(architecture),
        max_shared_bytes_(max_shared_bytes),
        disk_cache_(disk_cache) {}

  /// Implements `Gpu::compile`.
  std::vector<std::unique_ptr<Operation>> load_kernels(std::span<const KernelSource> sources);

 private:
  std::shared_ptr<const KernelModule> load_module(const std::string& text);

  CUcontext context_;
  int architecture_;
  int max_shared_bytes_;
  DiskCache& disk_cache_;
  WeakCache<const KernelModule> modules_;
};

}  // namespace gradgraph::engine::cuda
