// A loss as a function of one vector, for optimizers that work outside the graph.
#pragma once

#include "../../executor/executor.h"
#include "../../graph/operand.h"

namespace gradgraph {

struct ObjectiveOptions {
  /// In the vector's order. The default is the trainable parameters that the loss depends on.
  Variables parameters{};
  ExecutorOptions executor{};
};

/// Adds the gradients to the loss's graph, and runs them in inference mode on fixed feeds. The
/// vector holds each parameter's elements in row-major order.
class FlatObjective {
 public:
  /// Throws unless the loss is one number and there is a trainable parameter.
  explicit FlatObjective(const Input& loss, Feeds feeds = {}, const ObjectiveOptions& options = {});

  /// The parameters in the vector's order, and how many elements they have in all.
  const Variables& parameters() const { return parameters_; }
  std::size_t size() const { return size_; }

  /// The parameters as they are in the graph.
  std::vector<double> values() const;
  /// Overwrites them atomically, rounding to their dtypes.
  void set_values(std::span<const double> values) const;
  /// Sets the values, writes their gradient and returns the loss. Neither needs to be finite.
  double operator()(std::span<const double> values, std::span<double> gradient) const;

 private:
  friend class SecondOrderObjective;

  void check_size(std::size_t size) const;

  Variables parameters_;
  /// The gradients, and then the loss.
  Variables fetches_;
  Feeds feeds_;
  ExecutorOptions executor_options_;
  Executor executor_;
  std::size_t size_ = 0;
};

}  // namespace gradgraph
