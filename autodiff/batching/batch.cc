#include "autodiff/batching/batch.h"

#include "autodiff/batching/rules.h"
#include "base/hash_map.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "ops/indexing.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph::batching {

Variables find_local_dependencies(ListView<Variable> results, ListView<Variable> arguments) {
  Variables local_results;
  std::ranges::copy_if(results, std::back_inserter(local_results), [&](const Variable& result) {
    return result.graph() == arguments[0].graph();
  });
  return dependencies(local_results, arguments);
}

std::vector<Node> find_dependent_nodes(ListView<Variable> results, ListView<Variable> arguments) {
  HashSet<int> dependents;
  for (const Variable& argument : arguments) dependents.insert(argument.index());
  const auto is_dependent = [&](const Variable& x) { return dependents.contains(x.index()); };
  std::vector<Node> nodes;
  for (const Variable& variable : find_local_dependencies(results, arguments)) {
    if (is_dependent(variable)) continue;
    std::optional<Node> node = variable.producer();
    if (!node || std::ranges::none_of(node->inputs, is_dependent)) continue;
    for (const Variable& output : node->outputs) dependents.insert(output.index());
    nodes.push_back(std::move(*node));
  }
  return nodes;
}

Variable Batch::broadcast(const BatchedValue& value) const {
  if (value.is_batched) return value.variable;
  return broadcast_to(value.variable, prepend_sizes({size_}, shape_of(value.variable)));
}

Variables Batch::broadcast_all(const BatchedValues& values) const {
  Variables batched;
  for (const BatchedValue& value : values) batched.push_back(broadcast(value));
  return batched;
}

BatchedValues Batch::substitute(ListView<Variable> results, ListView<Variable> from,
                                const BatchedValues& to) const {
  HashMap<int, BatchedValue> replacements;
  for (std::size_t i = 0; i < from.size(); ++i) replacements[from[i].index()] = to[i];
  const auto replace_all = [&](ListView<Variable> originals) {
    BatchedValues values;
    for (const Variable& x : originals) {
      const bool is_replaced = x.graph() == from[0].graph() && replacements.contains(x.index());
      values.push_back(is_replaced ? replacements[x.index()] : BatchedValue{x});
    }
    return values;
  };
  for (const Node& node : find_dependent_nodes(results, from)) {
    const BatchedValues outputs = transform_node(node, replace_all(node.inputs));
    for (std::size_t i = 0; i < outputs.size(); ++i)
      replacements[node.outputs[i].index()] = outputs[i];
  }
  return replace_all(results);
}

BatchedValues Batch::inline_body(const Graph& body, const BatchedValues& arguments) const {
  Variables from = body.placeholders();
  BatchedValues to = arguments;
  for (const Variable& variable : body.variables()) {
    if (variable.kind() != VariableKind::constant) continue;
    from.push_back(variable);
    to.push_back(
        {arguments[0].variable.graph().constant(GraphData::get_data(variable).value), false});
  }
  return substitute(body.outputs(), from, to);
}

BatchedValues Batch::transform_node(const Node& node, BatchedValues operands) const {
  const LocationScope location(node.location);
  const BatchContext context(node, *this, std::move(operands));
  BatchedValues outputs;
  if (std::ranges::any_of(context.operands, &BatchedValue::is_batched)) {
    outputs = apply_batching_rule(context);
  } else {
    for (const Variable& output : replay(node, context.get_variables()))
      outputs.push_back({output, false});
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].is_batched)
      outputs[i].variable = restore_known_sizes(outputs[i].variable, node.outputs[i].shape());
  }
  return outputs;
}

/// Shape inference loses sizes that pass through a computed list, and some ops need them.
Variable Batch::restore_known_sizes(const Variable& batched, const Shape& example_shape) const {
  if (!example_shape.has_rank()) return batched;
  const auto is_lost = [&](int axis, bool was_known) {
    return !batched.shape().has_rank() || (was_known && !batched.shape()[axis].is_known());
  };
  bool has_lost_size = is_lost(0, size_.known().has_value());
  for (int axis = 0; axis < example_shape.rank(); ++axis)
    has_lost_size |= is_lost(axis + 1, example_shape[axis].is_known());
  if (!has_lost_size) return batched;
  Extents sizes{size_};
  for (const Dim& dim : example_shape.dims())
    sizes.push_back(dim.is_known() ? dim.size() : extent(batched, std::ssize(sizes)));
  return reshaped(batched, sizes);
}

}  // namespace gradgraph::batching
