// Computing the values that shapes and axes depend on, within a limit on the work.
#pragma once

#include <absl/functional/function_ref.h>

#include "executor/executor.h"
#include "executor/ir/program.h"

namespace gradgraph::engine {

/// A few nodes can make a shape depend on an unbounded computation. That work is counted, not
/// timed, against an allowance that grows with the graph and its tensors.
class ShapeWorkLimit {
 public:
  /// The factor for a caller that runs the plan: a run may take any time, so its limit only has to
  /// catch what would never end.
  static constexpr double run_factor = 64;

  /// The limit is `factor` times the allowance. It may be infinite.
  ShapeWorkLimit(const Graph& graph, ListView<Feed> feeds, double factor);

  /// Raises the allowance for one more translated node.
  void add_node();
  /// Computes the program's one output on the calling thread. Throws `out_of_range`, naming
  /// the node, if that exceeds the limit.
  Tensor evaluate(Program program, std::span<const Tensor> inputs,
                  absl::FunctionRef<std::string()> describe_node);
  /// The smallest factor that permits all the work so far.
  double get_required_factor() const { return required_factor_; }

 private:
  void consume_operations(double count);
  void require_factor(double factor, std::string_view resource);

  double factor_;
  double allowance_;
  double memory_allowance_;
  double consumed_ = 0;
  /// The results so far, which the plan may keep.
  double result_bytes_ = 0;
  double required_factor_ = 0;
};

}  // namespace gradgraph::engine
