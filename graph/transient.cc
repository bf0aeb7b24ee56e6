#include "graph/transient.h"

#include "graph/graph_data.h"

namespace gradgraph {

void mark_transient(ListView<Variable> variables) {
  for (const Variable& variable : variables) GraphData::get_data(variable).is_transient = true;
}

TransientScope::TransientScope(Graph graph)
    : graph_(std::move(graph)), first_index_(GraphData::of(graph_).variables.size()) {}

TransientScope::~TransientScope() {
  std::deque<VariableData>& variables = GraphData::of(graph_).variables;
  for (std::size_t index = first_index_; index < variables.size(); ++index)
    variables[index].is_transient = true;
}

std::vector<int> get_saved_indices(const Graph& graph) {
  const GraphData& data = GraphData::of(graph);
  std::vector<bool> is_saved(data.variables.size());
  for (const int output : data.outputs) is_saved[output] = true;
  for (int index = static_cast<int>(is_saved.size()) - 1, saved_node = -1; index >= 0; --index) {
    const VariableData& variable = data.variables[index];
    if (!variable.is_transient || !variable.name.empty() ||
        variable.kind == VariableKind::placeholder) {
      is_saved[index] = true;
    }
    if (!is_saved[index] || variable.node < 0 ||
        variable.node == std::exchange(saved_node, variable.node)) {
      continue;
    }
    const NodeData& node = data.nodes[variable.node];
    for (const int input : node.inputs) is_saved[input] = true;
    std::fill_n(is_saved.begin() + node.first_output, node.output_count, true);
  }
  std::vector<int> indices;
  for (int count = 0; const bool is_kept : is_saved) indices.push_back(is_kept ? count++ : -1);
  return indices;
}

}  // namespace gradgraph
