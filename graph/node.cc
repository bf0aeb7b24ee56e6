#include "graph/node.h"

#include <absl/cleanup/cleanup.h>

#include <ranges>

#include "base/fail.h"
#include "base/memory.h"
#include "graph/graph_data.h"
#include "graph/operand.h"

namespace gradgraph {
namespace {

void check_inputs(const Node& node) {
  const DifferentialFunction& function = *node.function;
  const auto count = std::ssize(node.inputs);
  if (count < function.min_inputs)
    fail(ErrorCode::invalid_argument, "it takes at least ", function.min_inputs, " inputs");
  if (count > function.max_inputs)
    fail(ErrorCode::invalid_argument, "it takes at most ", function.max_inputs, " inputs");
  for (std::ptrdiff_t i = function.first_static_input; i < count; ++i) {
    if (!is_integer(node.dtype(i)) || (node.shape(i).has_rank() && node.shape(i).rank() > 1)) {
      fail(ErrorCode::dtype_mismatch, "input ", i, " must be an integer or a list of integers");
    }
  }
}

void set_attributes(Node& node, ListView<NamedAttribute> given) {
  for (const NamedAttribute& declared : node.function->attributes)
    node.attributes.push_back(declared.value);
  for (const auto& [name, value] : given) {
    Attribute& attribute = node.attributes[node.attribute_index(name)];
    if (attribute.index() != value.index())
      fail(ErrorCode::invalid_argument, "attribute '", name, "' has the wrong type");
    attribute = value;
  }
}

void check_type_rule(const Node& node, const TensorTypes& types) {
  absl::InlinedVector<DType, 4> inputs;
  absl::InlinedVector<DType, 4> results;
  for (const Variable& input : node.inputs | std::views::take(node.function->first_static_input))
    inputs.push_back(input.dtype());
  for (const TensorType& type : types) results.push_back(type.dtype);
  check_dtypes(node.function->type, inputs, results);
}

Variables append_node(Node node, ListView<NamedAttribute> attributes) {
  GraphData* graph = nullptr;
  TensorTypes types;
  try {
    check_inputs(node);
    if (node.attributes.empty()) set_attributes(node, attributes);
    graph = &get_target_graph(node.inputs);
    types = node.function->infer(node);
    check_type_rule(node, types);
  } catch (const Error& error) {
    fail(error.code(), node, ": ", error.what());
  }
  NodeData data{node.function, {}, 0, static_cast<int>(types.size()), std::move(node.attributes),
                node.location};
  for (const Variable& input : node.inputs) data.inputs.push_back(graph->capture(input).index());
  data.first_output = static_cast<int>(graph->variables.size());
  absl::Cleanup undo = [graph, count = data.first_output] { graph->variables.resize(count); };
  Variables outputs;
  for (TensorType& type : types) {
    outputs.push_back(
        graph->add({.type = std::move(type), .node = static_cast<int>(graph->nodes.size())}));
  }
  graph->nodes.push_back(std::move(data));
  std::move(undo).Cancel();
  return outputs;
}

}  // namespace

Integers read_integer_list(const Tensor& tensor) {
  // A small file can broadcast one value to a long list, and conversion to i64 would copy it.
  constexpr std::int64_t max_list_length = 1 << 20;
  if (tensor.element_count() > max_list_length)
    fail(ErrorCode::out_of_range, "a list of axes or sizes cannot be longer than ",
         max_list_length);
  return tensor.to_vector<std::int64_t>();
}

std::optional<Integers> Node::integers(std::size_t input) const {
  const VariableData& data = GraphData::get_data(inputs[input]);
  if (data.kind != VariableKind::constant) return std::nullopt;
  return read_integer_list(data.value);
}

std::size_t Node::attribute_index(std::string_view name) const {
  const auto found = std::ranges::find(function->attributes, name, &NamedAttribute::name);
  if (found == function->attributes.end())
    fail(ErrorCode::not_found, "it has no attribute '", name, "'");
  return found - function->attributes.begin();
}

std::vector<NamedAttribute> Node::named_attributes() const {
  std::vector<NamedAttribute> named = function->attributes;
  for (std::size_t i = 0; i < named.size(); ++i) named[i].value = attributes[i];
  return named;
}

Variables add_node(const DifferentialFunction& function, ListView<Variable> inputs,
                   ListView<NamedAttribute> attributes) {
  return translate_bad_alloc([&] {
    return append_node({&function, {inputs.begin(), inputs.end()}, {}, {}, CallSite::current()},
                       attributes);
  });
}

Variables replay(const Node& node, ListView<Variable> inputs) {
  return translate_bad_alloc([&] {
    return append_node(
        {node.function, {inputs.begin(), inputs.end()}, {}, node.attributes, node.location}, {});
  });
}

std::string to_string(const Node& node) {
  std::string text = absl::StrCat(node.function->name, "(", absl::StrJoin(node.inputs, ", "), ")");
  if (!node.outputs.empty() && node.outputs[0].has_name())
    absl::StrAppend(&text, " named '", node.outputs[0].name(), "'");
  if (node.location.line() != 0 && node.location.file_name() != no_location().file_name())
    absl::StrAppend(&text, " at ", node.location.file_name(), ":", node.location.line());
  return text;
}

}  // namespace gradgraph
