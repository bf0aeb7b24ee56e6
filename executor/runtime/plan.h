// A compiled run, and the shape guards under which it is valid.
#pragma once

#include <deque>

#include "executor/runtime/bound_program.h"
#include "executor/runtime/shape_work_limit.h"

namespace gradgraph::engine {

struct PlanRequest {
  ListView<Variable> fetches;
  ListView<Feed> feeds;
  Mode mode;
  /// As ShapeWorkLimit takes it.
  double work_limit_factor;
  /// Whether the limit covers shape guards. A run exempts them, as they are part of its own work.
  bool limits_guards;
};

class Plan {
 public:
  /// `options.threads` is the actual count, not 0.
  Plan(const Graph& graph, const PlanRequest& request, Backend& backend,
       std::shared_ptr<PlanMemory> memory, const ExecutorOptions& options);

  const BoundProgram& get_program() const { return *program_; }
  /// The `work_limit_factor` that making it needed.
  double get_required_factor() const { return required_factor_; }

  /// The values that determined its shapes and axes and that depend on feeds or parameters. Which
  /// guard comes next depends only on the values before it.
  std::span<const Tensor> get_guard_values() const { return guard_values_; }
  /// A guard's value for these feeds, given that the earlier guards hold. `limit` may be null.
  Tensor evaluate_guard(std::size_t index, ListView<Feed> feeds, ShapeWorkLimit* limit) const;

 private:
  class Context;
  struct Guard {
    Specialized specialized;
    /// The user's node that needs it.
    std::string description;
    std::unique_ptr<const BoundProgram> program;
  };

  std::deque<Guard> guards_;
  std::vector<Tensor> guard_values_;
  std::unique_ptr<const BoundProgram> program_;
  double required_factor_ = 0;
};

}  // namespace gradgraph::engine
