#include "interop/folding.h"

#include <algorithm>

#include "base/error.h"
#include "executor/executor.h"
#include "graph/graph_data.h"

namespace gradgraph::interop {
namespace {

/// Folding serves shapes and axes, which are far smaller. The executor folds larger tensors.
constexpr std::int64_t max_folded_elements = 256;
/// The limit for the constant inputs of a folded expression.
constexpr std::int64_t max_folded_input_elements = 4096;

/// A size of 0 counts as 1, since an op may still iterate over the other axes.
bool has_at_most_elements(const Shape& shape, std::int64_t elements) {
  if (!shape.is_known()) return false;
  for (const std::int64_t size : shape.sizes()) elements /= std::max<std::int64_t>(size, 1);
  return elements > 0;
}

/// Bodies and padded windows can take unbounded time and memory, however small their results are.
bool has_bounded_cost(const NodeData& node) {
  return node.function->name != "if_training" &&
         std::ranges::none_of(node.function->attributes, [](const NamedAttribute& attribute) {
           return std::holds_alternative<Graph>(attribute.value) || attribute.name == "padding";
         });
}

/// Results are folded as they are created, so the search ends within one rule's nodes.
bool is_constant_expression(const Variable& variable) {
  constexpr int max_visits = 64;
  const GraphData& graph = GraphData::of(variable);
  int visit_count = 0;
  for (std::vector pending{variable.index()}; !pending.empty();) {
    const VariableData& next = graph.variables[pending.back()];
    pending.pop_back();
    if (next.kind == VariableKind::constant) {
      if (++visit_count > max_visits ||
          !has_at_most_elements(next.type.shape, max_folded_input_elements))
        return false;
      continue;
    }
    if (next.kind != VariableKind::op_output) return false;
    const NodeData& node = graph.nodes[next.node];
    visit_count += node.output_count;
    if (visit_count > max_visits || !has_bounded_cost(node)) return false;
    for (int i = 0; i < node.output_count; ++i) {
      if (!has_at_most_elements(graph.variables[node.first_output + i].type.shape,
                                max_folded_elements))
        return false;
    }
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
  }
  return true;
}

/// Planning time grows with the graph, so a constant expression is evaluated in a scratch graph.
Variable copy_expression(const Variable& expression, Graph& graph) {
  const std::optional<Node> node = expression.producer();
  if (!node) return graph.constant(GraphData::get_data(expression).value);
  Variables inputs;
  for (const Variable& input : node->inputs) inputs.push_back(copy_expression(input, graph));
  return replay(*node, inputs)[expression.index() - node->outputs[0].index()];
}

}  // namespace

Variable fold_constant(const Variable& variable) {
  // Folding would round a narrow float that a run holds as f32.
  if (variable.kind() != VariableKind::op_output || is_narrow_float(variable.dtype()) ||
      !is_constant_expression(variable))
    return variable;
  try {
    Graph scratch;
    const Variable copy = copy_expression(variable, scratch);
    return get_root_graph(GraphData::of(variable))
        .handle()
        .constant(Executor(scratch, {.threads = 1, .optimize = false}).run({copy})[0]);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::cancelled) throw;
    return variable;  // The failing node may be in a branch that is never taken.
  }
}

}  // namespace gradgraph::interop
