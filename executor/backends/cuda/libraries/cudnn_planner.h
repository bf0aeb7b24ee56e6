// Selects a cuDNN engine for an operation graph, caches the plan, and runs it.
#pragma once

#include <limits>

#include "base/object_pool.h"
#include "executor/backends/cuda/driver/disk_cache.h"
#include "executor/backends/cuda/driver/weak_cache.h"
#include "executor/backends/cuda/libraries/cudnn_graph.h"
#include "executor/backends/cuda/runtime/gpu.h"

namespace gradgraph::engine::cuda {

struct EngineFilter {
  std::vector<cudnnBackendNumericalNote_t> excluded_notes;
  std::int64_t max_workspace_bytes = std::numeric_limits<std::int64_t>::max();
};

struct CudnnPlan;

/// One for each device, whose context must be current in every call. It must outlive its operations
/// and their streams, and never destroys its handles.
class CudnnPlanner {
 public:
  /// `device_key` holds all that a plan depends on, other than its graph and cuDNN's version.
  CudnnPlanner(std::string device_key, DiskCache& disk_cache)
      : device_key_(std::move(device_key)), disk_cache_(disk_cache) {}

  /// Takes the first engine in the heuristic's order that passes `filter`. Empty if there is none.
  std::optional<LibraryCall> prepare_call(const CudnnGraph& graph, const EngineFilter& filter);

  /// A handle for the caller's exclusive use, until it releases the pointer.
  std::shared_ptr<cudnnHandle_t> acquire_handle();

 private:
  std::shared_ptr<CudnnPlan> create_plan(const std::string& key, Descriptor& operation_graph,
                                         const EngineFilter& filter);

  std::string device_key_;
  DiskCache& disk_cache_;
  ObjectPool<cudnnHandle_t> handles_;
  WeakCache<CudnnPlan> plans_;
};

}  // namespace gradgraph::engine::cuda
