// Fitting a model to all of its data at once, with L-BFGS.
#pragma once

#include "flat_objective.h"

namespace gradgraph {

struct LbfgsOptions {
  std::int64_t most_iterations = 1000;
  /// How many recent steps estimate the curvature.
  std::int64_t memory = 10;
  /// The search ends when no element of the gradient is larger than this, and a Newton step would
  /// lower the loss by no more than this fraction of it.
  double gradient_tolerance = 1e-8;
  /// It also ends when a Newton step would lower the loss by no more than this fraction of it, or
  /// by less than the rounding error of the graph's dtype.
  double loss_tolerance = 1e-12;
};

enum class LbfgsStop : std::uint8_t {
  small_gradient,
  small_change,
  iteration_limit,
  /// No lower loss was found, but the point is not a verified minimum: a kink, a plateau or a wrong
  /// gradient.
  line_search_failed,
};

struct LbfgsResult {
  /// Whether it stopped at a minimum, within the tolerances.
  bool converged() const {
    return stop == LbfgsStop::small_gradient || stop == LbfgsStop::small_change;
  }

  LbfgsStop stop = LbfgsStop::iteration_limit;
  double loss = 0;
  /// The magnitude of the gradient's largest element.
  double largest_gradient = 0;
  std::int64_t iterations = 0;
  std::int64_t evaluations = 0;
};

/// Leaves the best parameters that it found in the graph, or the initial ones if it throws. The
/// line search meets the strong Wolfe conditions, and backs away from points where the loss is not
/// finite or an op rejects its input.
LbfgsResult minimize(const FlatObjective& objective, const LbfgsOptions& options = {});
/// The same for all trainable parameters that the loss depends on.
LbfgsResult minimize(const Input& loss, Feeds feeds = {}, const LbfgsOptions& options = {});

/// One line: why it stopped, the loss, and the counts.
std::string to_string(const LbfgsResult& result);

}  // namespace gradgraph
