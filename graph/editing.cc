// Plans refer to variables by index, and no in-place edit changes an index, a type or a value. So
// plans stay valid, and edits that would change those make a new graph.

#include "graph/editing.h"

#include "base/fail.h"
#include "base/memory.h"
#include "graph/graph_data.h"
#include "graph/names.h"

namespace gradgraph {
namespace {

/// For "optimizer/<group>/<parameter>/<slot>", the same with the parameter's new name.
std::optional<std::string> get_renamed_slot_name(std::string_view name, std::string_view parameter,
                                                 std::string_view new_name) {
  if (!name.starts_with(optimizer_scope)) return std::nullopt;
  const std::size_t begin = name.find('/', optimizer_scope.size()) + 1;
  const std::size_t end = name.rfind('/');
  if (begin == 0 || end < begin || name.substr(begin, end - begin) != parameter)
    return std::nullopt;
  return absl::StrCat(name.substr(0, begin), new_name, name.substr(end));
}

/// For each variable, whether `weights_of` lists it.
std::vector<bool> get_weight_mask(const GraphData& graph) {
  std::vector<bool> flags;
  for (const VariableData& variable : graph.variables) {
    flags.push_back(variable.kind == VariableKind::parameter && is_floating(variable.type.dtype) &&
                    !variable.is_buffer &&
                    (variable.trainable || !variable.name.starts_with(optimizer_scope)));
  }
  const auto mark_statistic = [&](int index) { flags[index] = graph.variables[index].trainable; };
  for (const NodeData& node : graph.nodes) {
    if (node.function->name == "track_average") mark_statistic(node.inputs[0]);
    if (node.function->name == "batch_norm")
      std::for_each(node.inputs.begin() + 3, node.inputs.end(), mark_statistic);
  }
  return flags;
}

void require_graph(ListView<Variable> variables, const Graph& graph) {
  for (const Variable& variable : variables) {
    if (variable.graph() != graph)
      fail(ErrorCode::invalid_argument, variable, " belongs to another graph than the others");
  }
}

void set_trainable(ListView<Variable> parameters, bool trainable) {
  if (parameters.empty()) return;
  require_graph(parameters, parameters[0].graph());
  const auto is_weight =
      trainable ? get_weight_mask(GraphData::of(parameters[0])) : std::vector<bool>();
  for (const Variable& parameter : parameters) {
    if (parameter.kind() != VariableKind::parameter)
      fail(ErrorCode::invalid_argument, parameter, " is not a parameter");
    if (trainable && !is_weight[parameter.index()]) {
      fail(ErrorCode::invalid_argument, "cannot unfreeze ", parameter,
           ": it is a running statistic, an imported buffer, an integer or optimizer state");
    }
  }
  for (const Variable& parameter : parameters) GraphData::get_data(parameter).trainable = trainable;
}

}  // namespace

void rename(const Variable& variable, std::string_view name) {
  check_name(name);
  GraphData& graph = GraphData::of(variable);
  const std::string old_name = variable.name();
  if (old_name == name) return;
  std::vector<std::pair<int, std::string>> changes{{variable.index(), std::string(name)}};
  if (variable.kind() == VariableKind::parameter) {
    for (const auto& [other, index] : graph.names) {
      if (auto slot = get_renamed_slot_name(other, old_name, name))
        changes.emplace_back(index, *slot);
    }
  }
  for (const auto& [index, new_name] : changes) {
    if (const auto existing = graph.names.find(new_name); existing != graph.names.end()) {
      fail(ErrorCode::already_exists, "cannot rename ", variable, ": the name '", new_name,
           "' is taken");
    }
  }
  for (const auto& [index, new_name] : changes) {
    graph.names.erase(std::exchange(graph.variables[index].name, new_name));
    graph.register_name(index, new_name);
  }
}

Variables weights_of(const Graph& graph, std::string_view scope) {
  if (scope.ends_with('/')) scope.remove_suffix(1);
  const std::vector<bool> is_weight = get_weight_mask(GraphData::of(graph));
  const auto find_with_prefix = [&](const std::string& prefix) {
    Variables found = graph.parameters();
    std::erase_if(found, [&](const Variable& parameter) {
      return !is_weight[parameter.index()] || !(parameter.name() + "/").starts_with(prefix);
    });
    return found;
  };
  if (scope.empty()) return find_with_prefix("");
  // Imported models nest their names with dots.
  for (const char* separator : {"/", scope.ends_with('.') ? "" : "."}) {
    if (Variables found = find_with_prefix(absl::StrCat(scope, separator)); !found.empty())
      return found;
  }
  fail(ErrorCode::not_found, "the graph has no weights under '", scope, "'");
}

void freeze(ListView<Variable> parameters) { set_trainable(parameters, false); }
void unfreeze(ListView<Variable> parameters) { set_trainable(parameters, true); }

Variables dependencies(ListView<Variable> outputs, ListView<Variable> inputs) {
  if (outputs.empty()) return {};
  require_graph(outputs, outputs[0].graph());
  require_graph(inputs, outputs[0].graph());
  GraphData& graph = GraphData::of(outputs[0]);
  std::vector<bool> is_needed(graph.variables.size());
  std::vector<bool> is_input(graph.variables.size());
  for (const Variable& output : outputs) is_needed[output.index()] = true;
  for (const Variable& input : inputs) is_input[input.index()] = true;

  Variables found;
  for (int index = static_cast<int>(is_needed.size()) - 1, last_node = -1; index >= 0; --index) {
    if (!is_needed[index]) continue;
    found.push_back(graph.variable(index));
    const int node = graph.variables[index].node;
    if (node < 0 || is_input[index] || node == std::exchange(last_node, node)) continue;
    for (const int input : graph.nodes[node].inputs) is_needed[input] = true;
  }
  std::ranges::reverse(found);
  return found;
}

Graph extract(ListView<Variable> outputs, ListView<Variable> inputs) try {
  if (outputs.empty()) fail(ErrorCode::invalid_argument, "extract needs at least one output");
  const Variables needed = dependencies(outputs, inputs);
  GraphData& source = GraphData::of(outputs[0]);
  Graph subgraph(source.seed);
  GraphData& target = GraphData::of(subgraph);

  Variables copies(source.variables.size());
  const auto map_to_copies = [&](ListView<Variable> originals) {
    Variables found;
    for (const Variable& original : originals) found.push_back(copies[original.index()]);
    return found;
  };
  const auto record_copy = [&](const Variable& original, const Variable& copy) {
    if (original.has_name()) rename(copy, original.name());
    copies[original.index()] = copy;
  };
  for (const Variable& input : inputs) {
    if (!copies[input.index()].defined())
      record_copy(input, target.add({.type = input.type(), .kind = VariableKind::placeholder}));
  }

  const absl::ReaderMutexLock lock(source.parameters.get_mutex());
  synchronize_parameters(source);
  for (const Variable& variable : needed) {
    if (copies[variable.index()].defined()) continue;
    if (const std::optional<Node> node = variable.producer()) {
      const Variables results = replay(*node, map_to_copies(node->inputs));
      for (std::size_t i = 0; i < results.size(); ++i) {
        if (!copies[node->outputs[i].index()].defined()) record_copy(node->outputs[i], results[i]);
      }
      continue;
    }
    VariableData leaf = GraphData::get_data(variable);
    if (leaf.kind == VariableKind::parameter) leaf.value = leaf.value.clone();
    copies[variable.index()] = target.add(std::move(leaf));
  }
  subgraph.set_outputs(map_to_copies(outputs));
  return subgraph;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace gradgraph
