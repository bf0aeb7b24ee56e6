#include "graph/structural_equality.h"

#include <cstring>

#include "base/hash_map.h"
#include "graph/graph_data.h"

namespace gradgraph {

namespace {

using IndexPairs = std::vector<std::pair<int, int>>;

bool are_results_equal(const GraphData& left, const GraphData& right, IndexPairs pending);

bool are_attributes_equal(const Attribute& a, const Attribute& b) {
  if (a == b) return true;
  if (!std::holds_alternative<Graph>(a) || !std::holds_alternative<Graph>(b)) return false;
  const GraphData& left = GraphData::of(std::get<Graph>(a));
  const GraphData& right = GraphData::of(std::get<Graph>(b));
  if (left.variables.size() != right.variables.size() || left.outputs != right.outputs)
    return false;
  IndexPairs all;
  for (int index = 0; index < std::ssize(left.variables); ++index) all.emplace_back(index, index);
  return are_results_equal(left, right, std::move(all));
}

/// Naming a variable a second time adds an identity.
int skip_identities(const GraphData& graph, int index) {
  for (int node = graph.variables[index].node;
       node >= 0 && graph.nodes[node].function->name == "identity";
       node = graph.variables[index].node) {
    index = graph.nodes[node].inputs[0];
  }
  return index;
}

bool are_tensors_equal(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && std::memcmp(a.data(), b.data(), a.byte_count()) == 0;
}

bool are_results_equal(const GraphData& left, const GraphData& right, IndexPairs pending) {
  HashSet<std::pair<int, int>> visited;
  while (!pending.empty()) {
    const int i = skip_identities(left, pending.back().first);
    const int j = skip_identities(right, pending.back().second);
    pending.pop_back();
    if ((&left == &right && i == j) || !visited.emplace(i, j).second) continue;
    const VariableData& a = left.variables[i];
    const VariableData& b = right.variables[j];
    if (a.kind != b.kind) return false;
    if (a.kind != VariableKind::op_output) {
      if (a.kind == VariableKind::constant ? are_tensors_equal(a.value, b.value) : i == j) continue;
      return false;
    }
    const NodeData& first = left.nodes[a.node];
    const NodeData& second = right.nodes[b.node];
    if (first.function->name != second.function->name ||
        i - first.first_output != j - second.first_output ||
        first.inputs.size() != second.inputs.size() ||
        !std::ranges::equal(first.attributes, second.attributes, are_attributes_equal)) {
      return false;
    }
    for (std::size_t k = 0; k < first.inputs.size(); ++k)
      pending.emplace_back(first.inputs[k], second.inputs[k]);
  }
  return true;
}

}  // namespace

bool is_structurally_equal(const Variable& a, const Variable& b) {
  return are_results_equal(GraphData::of(a), GraphData::of(b), {{a.index(), b.index()}});
}

}  // namespace gradgraph
