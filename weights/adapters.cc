#include "weights/adapters.h"

#include <cmath>

#include "base/fail.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "graph/rebuild.h"
#include "ops/arithmetic.h"
#include "ops/convolution.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/shaping.h"
#include "training/layers/initializers.h"

namespace gradgraph {
namespace {

/// Files store these names.
std::string_view get_alpha_suffix(WeightLayout layout) {
  return layout == WeightLayout::out_in ? "/lora_alpha" : "/lora_alpha_in_out";
}

Adapter make_adapter(Graph& graph, const AdapterSpecification& specification) {
  const auto& [name, layout, rank, alpha, is_embedding] = specification;
  if (graph.contains(get_a_name(name))) {
    fail(ErrorCode::already_exists, "the weight '", name,
         "' already has an adapter; train that one, or merge it first");
  }
  const Variable weight = graph[name];
  // Optimizer steps are too small for 16-bit parameters.
  const DType dtype = is_narrow_float(weight.dtype()) ? DType::f32 : weight.dtype();
  const auto [a_shape, b_shape] = get_adapter_shapes(weight.shape(), layout, rank);
  const std::int64_t fan_in = a_shape.element_count() / rank;
  const double bound = 1 / std::sqrt(static_cast<double>(fan_in));
  const Initializer a_initializer = is_embedding ? init::zeros() : init::uniform(-bound, bound);
  const Initializer b_initializer = is_embedding ? init::normal() : init::zeros();
  return {weight, graph.parameter(get_a_name(name), a_shape, a_initializer, dtype),
          graph.parameter(get_b_name(name), b_shape, b_initializer, dtype),
          graph.constant(Tensor::full({}, alpha, dtype))
              .named(absl::StrCat(name, get_alpha_suffix(layout))),
          layout};
}

Variable scale_by_alpha(const Variable& x, const Adapter& adapter) {
  return x * (adapter.alpha / adapter.get_rank());
}

/// What the adapter adds to the result of `node`, whose input `input` is `view` of the weight.
/// The weight's full update is never formed, so neither is a gradient of that size.
Variable build_low_rank_update(const Node& node, std::size_t input, const WeightView& view,
                               const Adapter& adapter) {
  const UseKind kind = classify_use(node, input);
  const Variable& operand = node.inputs[1 - input];
  const Variable x = kind == UseKind::table ? operand : cast(operand, adapter.a.dtype());
  if (kind == UseKind::filter) {
    const Layout layout =
        node.attribute<bool>("channels_last") ? Layout::channels_last : Layout::channels_first;
    return conv(scale_by_alpha(replay(node, {x, adapter.a})[0], adapter), adapter.b,
                {.layout = layout});
  }
  // The view's update is the product of `left` and `right`.
  const bool is_out_in = (adapter.layout == WeightLayout::out_in) != view.is_transposed;
  const Variable left = is_out_in ? adapter.b : transpose(adapter.a);
  const Variable right = is_out_in ? adapter.a : transpose(adapter.b);
  if (kind == UseKind::left_matrix) return matmul(left, scale_by_alpha(matmul(right, x), adapter));
  return matmul(scale_by_alpha(kind == UseKind::table ? gather(left, x) : matmul(x, left), adapter),
                right);
}

/// Adds the adapted form of each op that uses an adapted weight, and lists the results to replace.
/// Every sum is `base + update`, in this order, which `merge_lora` relies on.
class AdapterInserter {
 public:
  explicit AdapterInserter(const std::vector<Adapter>& adapters) {
    for (const Adapter& adapter : adapters) {
      const int index = adapter.weight.index();
      adapters_.emplace(index, adapter);
      views_.emplace(index, WeightView{index});
      adapted_views_.emplace(
          index, adapter.weight + cast(build_weight_update(adapter), adapter.weight.dtype()));
    }
  }

  void adapt_node(const Node& node) {
    const std::string& op = node.function->name;
    const bool writes_first_input = op == "assign" || op == "track_average";
    std::vector<std::size_t> adapted_inputs;
    Variables inputs = node.inputs;
    for (std::size_t i = writes_first_input ? 1 : 0; i < inputs.size(); ++i) {
      const auto adapted = adapted_views_.find(inputs[i].index());
      if (adapted == adapted_views_.end()) continue;
      adapted_inputs.push_back(i);
      inputs[i] = adapted->second;
    }
    if (adapted_inputs.empty()) return;
    const std::size_t input = adapted_inputs[0];
    const Variable& result = node.outputs[0];
    if (extend_views(views_, node)) {
      adapted_views_.emplace(result.index(), replay(node, inputs)[0]);
    } else if (adapted_inputs.size() == 1 && classify_use(node, input) != UseKind::other) {
      const WeightView& view = views_.at(node.inputs[input].index());
      const Variable update =
          build_low_rank_update(node, input, view, adapters_.at(view.weight_index));
      replacements_.emplace_back(result, result + cast(update, result.dtype()));
    } else {
      const Variables outputs = replay(node, inputs);
      for (std::size_t i = 0; i < outputs.size(); ++i)
        replacements_.emplace_back(node.outputs[i], outputs[i]);
    }
  }

  const std::vector<Replacement>& get_replacements() const { return replacements_; }

 private:
  /// By the weight's index.
  HashMap<int, Adapter> adapters_;
  WeightViews views_;
  /// Each view with the full update added, for ops that have no low-rank form.
  HashMap<int, Variable> adapted_views_;
  std::vector<Replacement> replacements_;
};

}  // namespace

std::string get_a_name(std::string_view weight_name) {
  return absl::StrCat(weight_name, "/lora_A");
}
std::string get_b_name(std::string_view weight_name) {
  return absl::StrCat(weight_name, "/lora_B");
}

bool is_adaptable(const Variable& weight, const WeightUses& uses) {
  return (weight.shape().rank() == 2 || uses.is_filter) && weight.shape().element_count() > 0;
}

std::pair<Shape, Shape> get_adapter_shapes(const Shape& weight_shape, WeightLayout layout,
                                           std::int64_t rank) {
  Integers a_sizes = weight_shape.sizes();
  if (layout == WeightLayout::in_out) std::swap(a_sizes[0], a_sizes[1]);
  Integers b_sizes(a_sizes.size(), 1);
  b_sizes[0] = std::exchange(a_sizes[0], rank);
  b_sizes[1] = rank;
  return {a_sizes, b_sizes};
}

Variable build_weight_update(const Adapter& adapter) {
  const Variable b = scale_by_alpha(adapter.b, adapter);
  if (adapter.layout == WeightLayout::in_out) return matmul(transpose(adapter.a), transpose(b));
  return reshape(
      matmul(reshape(b, {-1, adapter.get_rank()}), reshape(adapter.a, {adapter.get_rank(), -1})),
      adapter.weight.shape());
}

std::vector<Adapter> find_adapters(const Graph& graph) {
  std::vector<Adapter> adapters;
  for (const Variable& alpha : graph.variables()) {
    if (alpha.kind() != VariableKind::constant || !alpha.has_name()) continue;
    for (const WeightLayout layout : {WeightLayout::out_in, WeightLayout::in_out}) {
      std::string name = alpha.name();
      if (!name.ends_with(get_alpha_suffix(layout))) continue;
      name.resize(name.size() - get_alpha_suffix(layout).size());
      const auto get_part = [&](const std::string& part_name) {
        const bool is_valid = graph.contains(part_name) &&
                              graph[part_name].kind() == VariableKind::parameter &&
                              graph[part_name].shape().rank() >= 2;
        if (!is_valid) {
          fail(ErrorCode::not_found, "the adapter of '", name, "' needs the matrix parameter '",
               part_name, "'; do not rename an adapted weight or its adapter");
        }
        return graph[part_name];
      };
      adapters.push_back(
          {get_part(name), get_part(get_a_name(name)), get_part(get_b_name(name)), alpha, layout});
    }
  }
  return adapters;
}

Variables get_base_weights(const Graph& graph) {
  HashSet<int> adapter_indices;
  for (const Adapter& adapter : find_adapters(graph))
    adapter_indices.insert({adapter.a.index(), adapter.b.index()});
  Variables weights = weights_of(graph);
  std::erase_if(weights, [&](const Variable& x) { return adapter_indices.contains(x.index()); });
  return weights;
}

Graph add_adapters(const Graph& graph, const std::vector<AdapterSpecification>& specifications,
                   bool moves_parameters) {
  // The adapters' ops are added to a copy, so the caller's graph is unchanged.
  Graph extended = rebuild_graph(graph, {}, {.moves_parameters = moves_parameters});
  GraphData& data = GraphData::of(extended);
  const int node_count = static_cast<int>(data.nodes.size());
  freeze(get_base_weights(extended));
  std::vector<Adapter> adapters;
  for (const AdapterSpecification& specification : specifications)
    adapters.push_back(make_adapter(extended, specification));
  AdapterInserter inserter(adapters);
  for (int index = 0; index < node_count; ++index) inserter.adapt_node(data.node(index));
  return rebuild_graph(extended, inserter.get_replacements(), {.moves_parameters = true});
}

}  // namespace gradgraph
