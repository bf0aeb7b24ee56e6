// Batching rules: how one node is rebuilt for a batch of examples. Not installed.
#pragma once

#include "autodiff/batching/batch.h"
#include "base/hash_map.h"

namespace gradgraph::batching {

/// What a rule is given: the node for one example, and the values of its inputs in the batch.
struct BatchContext : Node {
  BatchContext(const Node& node, const Batch& target, BatchedValues values)
      : Node(node), batch(target), operands(std::move(values)) {}

  bool is_batched(std::size_t input) const { return operands[input].is_batched; }
  const Variable& get_variable(std::size_t input) const { return operands[input].variable; }
  Variables get_variables() const;
  /// The same, with a batch axis on all but the static inputs.
  Variables broadcast_variables() const;
  /// The rank of the first result for one example.
  int get_result_rank() const { return outputs[0].shape().rank(); }

  const Batch& batch;
  BatchedValues operands;
};

/// At least one operand is batched, no static one is, and all ranks are known. A rule that returns
/// no results declines.
using BatchingRule = std::function<BatchedResults(const BatchContext&)>;
using BatchingRules = HashMap<std::string_view, BatchingRule>;

void add_array_rules(BatchingRules& rules);
void add_control_flow_rules(BatchingRules& rules);
void add_numeric_rules(BatchingRules& rules);

/// Tries the op's own rule, then the generic ones, and otherwise loops over the examples.
BatchedValues apply_batching_rule(const BatchContext& context);
/// Whether the node lacks a rank, and so is looped over whatever its op.
bool requires_loop(const Node& node);

/// Adds the node again on its operands as they are.
BatchedResults replay_on_operands(const BatchContext& context);
/// The same after broadcasting them, for an op that treats additional leading axes as a batch.
BatchedResults replay_on_broadcast_operands(const BatchContext& context);
/// The same for an op that broadcasts its operands to the rank of its result.
BatchedResults replay_on_aligned_operands(const BatchContext& context);
/// Batches `build(node)` instead of the node. The two must have equal gradients.
BatchedResults batch_through(const BatchContext& context,
                             const std::function<Variables(const Node&)>& build);

/// A batched value with axes of size 1 after the batch axis, so that an example has this rank.
Variable align_rank(const Variable& batched, int example_rank);
/// A static input of sizes, with `prefix` before them.
Variable prepend_sizes(const Extents& prefix, const Variable& sizes);
/// Merges the batch axis into an example's `axis`, as its outer part.
Variable merge_batch_axis(const Variable& batched, int axis);
/// The inverse, where `axis` has `inner_size` in each example.
Variable split_batch_axis(const Batch& batch, const Variable& merged, int axis,
                          const Extent& inner_size);
/// Sums each example to the shape that `sizes` holds, which has `target_rank` axes.
Variable sum_examples_to(const Batch& batch, const Variable& batched, const Variable& sizes,
                         int target_rank);

}  // namespace gradgraph::batching
