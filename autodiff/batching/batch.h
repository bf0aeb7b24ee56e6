// Rebuilding nodes so that they compute a batch of examples at once. Not installed.
#pragma once

#include "graph/differential_function.h"
#include "ops/extent.h"

namespace gradgraph::batching {

/// The value of a variable in all examples.
struct BatchedValue {
  Variable variable;
  /// If true, `variable` has an additional first axis. Otherwise all examples share it.
  bool is_batched = false;
};
using BatchedValues = std::vector<BatchedValue>;

/// Lets a rule return one batched variable, several, or values of which some are shared.
struct BatchedResults : BatchedValues {
  BatchedResults() = default;
  BatchedResults(const Variable& only) : BatchedResults(Variables{only}) {}
  BatchedResults(const Variables& all) {
    for (const Variable& variable : all) push_back({variable, true});
  }
  BatchedResults(BatchedValues all) : BatchedValues(std::move(all)) {}
};

/// The transformation for a batch of one size.
class Batch {
 public:
  explicit Batch(Extent size) : size_(std::move(size)) {}

  const Extent& size() const { return size_; }

  /// The value with a batch axis, along which a shared one is repeated.
  Variable broadcast(const BatchedValue& value) const;
  Variables broadcast_all(const BatchedValues& values) const;

  /// `results` with `from[i]` replaced by `to[i]`. All of `from` are in one graph. Nodes that
  /// depend on none of them are reused.
  BatchedValues substitute(ListView<Variable> results, ListView<Variable> from,
                           const BatchedValues& to) const;
  /// The outputs of `body`, built in the graph of `arguments`.
  BatchedValues inline_body(const Graph& body, const BatchedValues& arguments) const;

 private:
  BatchedValues transform_node(const Node& node, BatchedValues operands) const;
  Variable restore_known_sizes(const Variable& batched, const Shape& example_shape) const;

  Extent size_;
};

/// The dependencies of `results` in the graph of `arguments`, which the search does not go past.
Variables find_local_dependencies(ListView<Variable> results, ListView<Variable> arguments);
/// The nodes between `arguments` and `results`, in topological order.
std::vector<Node> find_dependent_nodes(ListView<Variable> results, ListView<Variable> arguments);

}  // namespace gradgraph::batching
