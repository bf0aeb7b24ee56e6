#include "graph/graph_data.h"

#include <absl/cleanup/cleanup.h>

#include "base/fail.h"
#include "base/memory.h"
#include "graph/names.h"

namespace gradgraph {

GraphData& GraphData::of(const Variable& variable) {
  if (!variable.defined()) fail(ErrorCode::invalid_argument, "the variable is undefined");
  return *variable.graph_;
}

Node GraphData::node(int index) {
  const NodeData& data = nodes[index];
  Node node{data.function, {}, {}, data.attributes, data.location};
  node.inputs.reserve(data.inputs.size());
  for (const int input : data.inputs) node.inputs.push_back(variable(input));
  for (int i = 0; i < data.output_count; ++i)
    node.outputs.push_back(variable(data.first_output + i));
  return node;
}

Variable GraphData::add(VariableData data) {
  if (variables.size() == max_variables)
    fail(ErrorCode::out_of_range, "a graph cannot have more than ", max_variables, " variables");
  const int index = static_cast<int>(variables.size());
  translate_bad_alloc([&] {
    const std::string& name = variables.emplace_back(std::move(data)).name;
    absl::Cleanup undo = [&] { variables.pop_back(); };
    if (!name.empty()) register_name(index, name);
    std::move(undo).Cancel();
  });
  return variable(index);
}

Variable GraphData::add_weak_constant(const Tensor& number, DType dtype) {
  return add({.type = TensorType{dtype, {}},
              .kind = VariableKind::constant,
              .value = convert_number(number, dtype),
              .is_weak = dtype != DType::boolean,
              .literal = number.item<double>()});
}

Variable GraphData::copy_constant(const VariableData& constant) {
  return add({.type = constant.type,
              .kind = VariableKind::constant,
              .value = constant.value,
              .is_weak = constant.is_weak,
              .literal = constant.literal});
}

void GraphData::register_name(int index, std::string_view full_name) {
  check_name(full_name);
  const auto [entry, added] = names.emplace(full_name, index);
  if (!added) {
    fail(ErrorCode::already_exists, "the name '", entry->first, "' is taken, by ",
         variable(entry->second));
  }
}

Variable GraphData::capture(const Variable& variable) {
  if (&of(variable) == this) return variable;
  if (!parent) {
    fail(ErrorCode::invalid_argument, variable, " belongs to another graph",
         is_detached || of(variable).is_detached ? detached_graph_hint : "");
  }
  // Constants are copied in, so that shape rules can still read them.
  if (variable.kind() == VariableKind::constant) return copy_constant(get_data(variable));
  const int outer = parent->capture(variable).index();
  const auto [entry, added] =
      placeholder_of_captured.try_emplace(outer, static_cast<int>(variables.size()));
  if (added) {
    captured.push_back(outer);
    add({.type = variable.type(), .kind = VariableKind::placeholder});
  }
  return this->variable(entry->second);
}

GraphData& find_innermost_graph(ListView<Variable> variables) {
  const Variable& deepest = *std::ranges::max_element(
      variables, {}, [](const Variable& v) { return GraphData::of(v).depth; });
  for (const Variable& variable : variables) {
    const GraphData* graph = &GraphData::of(deepest);
    while (graph != nullptr && graph != &GraphData::of(variable)) graph = graph->parent.get();
    if (graph == nullptr) {
      const bool is_detached = get_root_graph(GraphData::of(variable)).is_detached ||
                               get_root_graph(GraphData::of(deepest)).is_detached;
      fail(ErrorCode::invalid_argument, "'", variable.name(), "' belongs to another graph than '",
           deepest.name(), "'", is_detached ? detached_graph_hint : "");
    }
  }
  return GraphData::of(deepest);
}

GraphData& get_target_graph(ListView<Variable> variables) {
  GraphData* target = &find_innermost_graph(variables);
  for (GraphData* body = target->open_body; body != nullptr; body = body->open_body) {
    if (body->kind == BodyKind::guarded) target = body;
  }
  return *target;
}

GraphData& get_root_graph(GraphData& graph) {
  GraphData* outer = &graph;
  while (outer->parent) outer = outer->parent.get();
  return *outer;
}

const Tensor& read_stored_value(const Variable& variable) {
  const Tensor& value = GraphData::get_data(variable).value;
  ParameterStorage& storage = GraphData::of(variable).parameters;
  if (ParameterStorage::Parameter* const stored = storage.find_parameter(value))
    storage.synchronize({&stored, 1});
  return value;
}

void synchronize_parameters(GraphData& graph) {
  for (int index = 0; index < std::ssize(graph.variables); ++index) {
    if (graph.variables[index].kind == VariableKind::parameter)
      read_stored_value(graph.variable(index));
  }
}

void overwrite_parameter(const Variable& parameter, const Tensor& value) {
  std::copy_n(static_cast<const std::byte*>(value.data()), value.byte_count(),
              static_cast<std::byte*>(GraphData::get_data(parameter).value.mutable_data()));
  ParameterStorage& storage = GraphData::of(parameter).parameters;
  if (ParameterStorage::Parameter* const stored =
          storage.find_parameter(GraphData::get_data(parameter).value))
    storage.record_write({&stored, 1});
}

}  // namespace gradgraph
