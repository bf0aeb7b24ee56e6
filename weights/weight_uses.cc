#include "weights/weight_uses.h"

#include "graph/graph_data.h"

namespace gradgraph {
namespace {

bool is_matrix(const Shape& shape) { return shape.has_rank() && shape.rank() == 2; }

/// Empty unless the node gives its first input or that matrix's transpose.
std::optional<bool> get_transposition(const Node& node) {
  const std::string& op = node.function->name;
  const Variable& result = node.outputs[0];
  if (op == "identity" || (op == "cast" && is_floating(result.dtype())) ||
      ((op == "reshape" || op == "broadcast_to") && result.shape() == node.shape(0)))
    return false;
  if ((op != "transpose" && op != "matrix_transpose") || !is_matrix(node.shape(0)))
    return std::nullopt;
  if (node.inputs.size() == 1) return true;
  const std::optional<Integers> order = node.integers(1);
  if (!order || order->size() != 2) return std::nullopt;
  return normalize_axis(order->front(), 2) == 1;
}

void record_use(WeightUses& uses, UseKind kind, bool is_transposed) {
  const bool is_matmul = kind == UseKind::left_matrix || kind == UseKind::right_matrix;
  if (kind == UseKind::filter) {
    uses.layout = WeightLayout::out_in;
  } else if (is_matmul ? !uses.is_multiplied : kind == UseKind::table && !uses.layout) {
    const bool has_inputs_first = (kind != UseKind::left_matrix) != is_transposed;
    uses.layout = has_inputs_first ? WeightLayout::in_out : WeightLayout::out_in;
  }
  uses.is_multiplied |= is_matmul;
  uses.is_table |= kind == UseKind::table;
  uses.is_filter |= kind == UseKind::filter;
}

void record_uses(const Graph& graph, WeightViews views, HashMap<int, WeightUses>& uses);

/// A body has one placeholder for each of the node's inputs.
void record_uses_in_body(const Node& node, const Graph& body, const WeightViews& outer_views,
                         HashMap<int, WeightUses>& uses) {
  const Variables arguments = body.placeholders();
  WeightViews views;
  for (std::size_t i = 0; i < std::min(arguments.size(), node.inputs.size()); ++i) {
    const auto view = outer_views.find(node.inputs[i].index());
    if (view != outer_views.end() && arguments[i].shape() == node.shape(i))
      views.emplace(arguments[i].index(), view->second);
  }
  if (!views.empty()) record_uses(body, std::move(views), uses);
}

void record_uses(const Graph& graph, WeightViews views, HashMap<int, WeightUses>& uses) {
  GraphData& data = GraphData::of(graph);
  for (int index = 0; index < std::ssize(data.nodes); ++index) {
    const Node node = data.node(index);
    if (extend_views(views, node)) continue;
    // An adapted weight plus its update has the weight's layout.
    if (node.function->name == "add" && node.inputs[0].kind() == VariableKind::parameter &&
        node.outputs[0].shape() == node.shape(0))
      views.emplace(node.outputs[0].index(), WeightView{node.inputs[0].index()});
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (const auto view = views.find(node.inputs[i].index()); view != views.end())
        record_use(uses[view->second.weight_index], classify_use(node, i),
                   view->second.is_transposed);
    }
    for (const Attribute& attribute : node.attributes) {
      if (const auto* body = std::get_if<Graph>(&attribute))
        record_uses_in_body(node, *body, views, uses);
    }
  }
}

}  // namespace

bool extend_views(WeightViews& views, const Node& node) {
  const auto source = views.find(node.inputs[0].index());
  if (source == views.end()) return false;
  const std::optional<bool> transposes = get_transposition(node);
  if (!transposes) return false;
  const auto [weight_index, is_transposed] = source->second;
  views.emplace(node.outputs[0].index(), WeightView{weight_index, is_transposed != *transposes});
  return true;
}

UseKind classify_use(const Node& node, std::size_t input) {
  const std::string& op = node.function->name;
  if (op == "conv" && input == 1 && node.attribute<std::int64_t>("groups") == 1)
    return UseKind::filter;
  if (!is_matrix(node.shape(input))) return UseKind::other;
  if (op == "matmul") return input == 0 ? UseKind::left_matrix : UseKind::right_matrix;
  const bool is_lookup =
      op == "gather" && input == 0 && normalize_axis(node.attribute<std::int64_t>("axis"), 2) == 0;
  return is_lookup ? UseKind::table : UseKind::other;
}

HashMap<int, WeightUses> find_weight_uses(const Graph& graph) {
  WeightViews views;
  HashMap<int, WeightUses> uses;
  for (const Variable& parameter : graph.parameters()) {
    views.emplace(parameter.index(), WeightView{parameter.index()});
    uses.try_emplace(parameter.index());
  }
  record_uses(graph, std::move(views), uses);
  return uses;
}

}  // namespace gradgraph
