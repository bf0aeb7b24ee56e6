// A specialized program, compiled and bound to its graph's parameters.
#pragma once

#include "base/object_pool.h"
#include "executor/frontend/specialize.h"
#include "executor/runtime/backend.h"
#include "graph/parameter_storage.h"

namespace gradgraph::engine {

class BoundProgram {
 public:
  /// Runs must pass the same placeholders as `feeds`, in the same order and with the same types.
  BoundProgram(Graph graph, Specialized specialized, ListView<Feed> feeds, Backend& backend,
               std::shared_ptr<PlanMemory> plan_memory, const ExecutorOptions& options);

  std::span<const TensorType> get_result_types() const { return result_types_; }
  Executable::Footprint get_footprint() const { return footprint_; }
  PlanSummary get_summary() const { return executable_->get_summary(); }

  /// Threads may call it at once. A run that updates parameters excludes all others on the graph.
  void run_into(ListView<Tensor> results, ListView<Feed> feeds, Profile* profile = nullptr) const;
  std::vector<Tensor> run(ListView<Feed> feeds, Profile* profile = nullptr) const;

 private:
  struct PooledWorkspace {
    std::unique_ptr<Executable::Workspace> workspace;
    /// The parameters' version when it was last initialized.
    std::optional<std::uint64_t> version{};
  };

  Graph graph_;
  DeviceMemory* memory_;
  Ranks* ranks_;
  std::shared_ptr<PlanMemory> plan_memory_;
  Executable::Footprint footprint_;
  std::vector<ParameterStorage::Parameter*> parameters_;
  std::vector<ParameterStorage::Parameter*> updated_parameters_;
  std::vector<TensorType> result_types_;
  std::unique_ptr<Executable> executable_;
  mutable ObjectPool<PooledWorkspace> workspaces_;
};

}  // namespace gradgraph::engine
