#include "graph/main_outputs.h"

#include <algorithm>

#include "graph/graph_data.h"

namespace gradgraph {

Variables find_main_outputs(const Graph& graph, std::string_view excluded_scope) {
  Variables outputs = graph.outputs();
  if (!outputs.empty()) return outputs;
  GraphData& data = GraphData::of(graph);
  std::vector<bool> is_needed(data.variables.size());
  for (auto index = std::ssize(is_needed) - 1; index >= 0; --index) {
    const VariableData& variable = data.variables[index];
    const bool is_candidate = !variable.name.empty() && !variable.name.starts_with(excluded_scope);
    if (variable.node < 0 || (!is_candidate && !is_needed[index])) continue;
    if (!is_needed[index]) outputs.push_back(data.variable(static_cast<int>(index)));
    for (const int input : data.nodes[variable.node].inputs) is_needed[input] = true;
  }
  std::ranges::reverse(outputs);
  return outputs;
}

}  // namespace gradgraph
