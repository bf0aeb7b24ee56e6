// An executor's plans, most recently used first.
#pragma once

#include <list>
#include <mutex>

#include "executor/runtime/plan.h"

namespace gradgraph::engine {

class PlanCache {
 public:
  PlanCache(Graph graph, const ExecutorOptions& options);

  /// Finds or makes a plan. Finding one allocates nothing, unless it has shape guards.
  std::shared_ptr<const Plan> get_plan(ListView<Variable> fetches, ListView<Feed> feeds,
                                       RunOptions options, bool will_run = true);

 private:
  struct Entry {
    Variables fetches;
    std::vector<std::pair<int, TensorType>> feeds;
    Mode mode;
    int threads;
    std::shared_ptr<const Plan> plan;
  };

  /// A plan whose first guards have these values, or null.
  std::shared_ptr<const Plan> find_plan(const PlanRequest& request, int threads,
                                        std::span<const Tensor> guard_values);
  /// Drops the least recently used plans, but never the newest, until the rest are within bounds.
  void evict_plans();
  void check_graph(const Variable& variable) const;

  Graph graph_;
  ExecutorOptions options_;
  Backend* backend_;
  std::shared_ptr<PlanMemory> memory_ = std::make_shared<PlanMemory>(backend_->get_device_memory());
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace gradgraph::engine
