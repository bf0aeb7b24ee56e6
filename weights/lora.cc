// Adding and merging adapters. peft.cc saves and loads them.

#include "weights/lora.h"

#include <cmath>

#include "base/fail.h"
#include "base/memory.h"
#include "executor/executor.h"
#include "graph/graph_data.h"
#include "graph/rebuild.h"
#include "ops/arithmetic.h"
#include "ops/shaping.h"
#include "weights/adapters.h"
#include "weights/globs.h"

namespace gradgraph {
namespace {

/// Whether the result is zero if an input is, for the ops from which updates are built.
bool preserves_zero(std::string_view op) {
  constexpr std::array<std::string_view, 7> ops{"cast",     "conv",    "gather",   "matmul",
                                                "multiply", "reshape", "transpose"};
  return std::ranges::count(ops, op) > 0;
}

struct AdapterRemoval {
  /// From each `base + update` to `base`.
  std::vector<Replacement> replacements;
  /// The adapters' variables, and all that still depend on them after the replacements.
  Variables omitted;
};

/// A merged adapter acts as if B were zero, so each sum with a multiple of B is its other term.
AdapterRemoval plan_adapter_removal(const Graph& graph, const std::vector<Adapter>& adapters) {
  GraphData& data = GraphData::of(graph);
  std::vector<bool> is_zero(data.variables.size());
  std::vector<bool> is_omitted(data.variables.size());
  for (const Adapter& adapter : adapters) {
    is_zero[adapter.b.index()] = true;
    for (const Variable& part : {adapter.a, adapter.b, adapter.alpha})
      is_omitted[part.index()] = true;
  }
  AdapterRemoval removal;
  HashMap<int, int> bases;
  for (const NodeData& node : data.nodes) {
    const auto has_input_in = [&](const std::vector<bool>& flags) {
      return std::ranges::any_of(node.inputs, [&](int input) { return flags[input]; });
    };
    const std::string& op = node.function->name;
    if (op == "add" && !is_omitted[node.inputs[0]] && is_zero[node.inputs[1]]) {
      const auto outer = bases.find(node.inputs[0]);
      const int base = outer == bases.end() ? node.inputs[0] : outer->second;
      bases.emplace(node.first_output, base);
      removal.replacements.emplace_back(data.variable(node.first_output), data.variable(base));
    } else if (has_input_in(is_omitted)) {
      std::fill_n(is_omitted.begin() + node.first_output, node.output_count, true);
      is_zero[node.first_output] = preserves_zero(op) && has_input_in(is_zero);
    }
  }
  for (const Variable& output : graph.outputs()) {
    if (!is_omitted[output.index()]) continue;
    fail(ErrorCode::invalid_argument, "cannot merge the adapters: the declared output ", output,
         " reads their parameters directly");
  }
  for (const Variable& variable : graph.variables()) {
    if (is_omitted[variable.index()]) removal.omitted.push_back(variable);
  }
  return removal;
}

/// Adds the update of `adapter`, which is in another graph, to `weight`.
void add_update(const Variable& weight, const Adapter& adapter) {
  Graph scratch;
  const Adapter copy{scratch.placeholder("weight", weight.dtype(), weight.shape()),
                     scratch.constant(adapter.a.value()), scratch.constant(adapter.b.value()),
                     scratch.constant(adapter.alpha.value()), adapter.layout};
  const Variable sum = cast(copy.weight, copy.a.dtype()) + build_weight_update(copy);
  // No executor has run the weight's graph, so its stored value is current.
  weight.set_value(
      eval(cast(sum, weight.dtype()), {Feed{copy.weight, GraphData::get_data(weight).value}}));
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): a moved handle must not outlive the call.
Graph add_lora(Graph graph, const std::vector<std::string>& globs, const LoraOptions& options) try {
  const bool moves_parameters = is_last_handle(graph);
  const double alpha = options.alpha.value_or(static_cast<double>(options.rank));
  if (options.rank < 1)
    fail(ErrorCode::invalid_argument, "the LoRA rank must be at least 1, got ", options.rank);
  if (!std::isfinite(alpha) || alpha <= 0)
    fail(ErrorCode::invalid_argument, "the LoRA alpha must be finite and positive, got ", alpha);
  if (globs.empty()) fail(ErrorCode::invalid_argument, "add_lora needs at least one glob");

  const HashMap<int, WeightUses> all_uses = find_weight_uses(graph);
  Variables candidates = get_base_weights(graph);
  std::erase_if(candidates,
                [&](const Variable& x) { return !is_adaptable(x, all_uses.at(x.index())); });
  std::vector<AdapterSpecification> specifications;
  for (const Variable& weight :
       filter_by_globs(candidates, globs, "weight matrix, embedding table or convolution filter")) {
    const WeightUses& uses = all_uses.at(weight.index());
    specifications.emplace_back(weight.name(), uses.layout.value_or(WeightLayout::in_out),
                                options.rank, alpha, uses.is_table && !uses.is_multiplied);
  }
  return add_adapters(graph, specifications, moves_parameters);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Variables get_lora_parameters(const Graph& graph) {
  Variables parameters;
  for (const Adapter& adapter : find_adapters(graph))
    parameters.insert(parameters.end(), {adapter.a, adapter.b});
  return parameters;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a moved handle must not outlive the call.
Graph merge_lora(Graph graph) try {
  const bool moves_parameters = is_last_handle(graph);
  const std::vector<Adapter> adapters = find_adapters(graph);
  if (adapters.empty()) fail(ErrorCode::not_found, "the graph has no adapters to merge");
  const auto [replacements, omitted] = plan_adapter_removal(graph, adapters);
  Graph merged = rebuild_graph(graph, replacements, {omitted, moves_parameters});
  for (const Adapter& adapter : adapters) add_update(merged[adapter.weight.name()], adapter);
  return merged;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace gradgraph
