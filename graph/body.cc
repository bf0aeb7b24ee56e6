#include "graph/body.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "base/hash_map.h"

namespace gradgraph {

BodyScope::BodyScope(GraphData& enclosing, BodyKind kind) {
  GraphData* parent = &enclosing;
  while (parent->open_body != nullptr) parent = parent->open_body;
  if (parent->depth >= max_nesting)
    fail(ErrorCode::out_of_range, "loops and branches cannot nest more than ", max_nesting,
         " deep");
  GraphData& body = GraphData::of(graph_);
  body.parent = parent->shared_from_this();
  body.depth = parent->depth + 1;
  body.kind = kind;
  parent->open_body = &body;
}

BodyScope::~BodyScope() {
  std::exchange(GraphData::of(graph_).parent, nullptr)->open_body = nullptr;
}

Variable BodyScope::argument(const TensorType& type) const {
  return GraphData::of(graph_).add({.type = type, .kind = VariableKind::placeholder});
}

Variables BodyScope::arguments_like(ListView<Variable> variables) const {
  Variables arguments;
  for (const Variable& variable : variables) arguments.push_back(argument(variable.type()));
  return arguments;
}

Variable BodyScope::step_argument() const {
  Variable step = argument({DType::i64, {}});
  GraphData::of(graph_).step_argument = step.index();
  return step;
}

bool BodyScope::keep_step_argument_if_read() const {
  GraphData& body = GraphData::of(graph_);
  const auto reads_step_argument = [&](const NodeData& node) {
    return std::ranges::count(node.inputs, body.step_argument) > 0;
  };
  if (std::ranges::any_of(body.nodes, reads_step_argument)) return true;
  VariableData& step = body.variables[body.step_argument];
  step.kind = VariableKind::constant;
  step.value = Tensor::zeros({}, DType::i64);
  return false;
}

Variables BodyScope::captured() const {
  const GraphData& body = GraphData::of(graph_);
  Variables outer;
  for (const int index : body.captured) outer.push_back(body.parent->variable(index));
  return outer;
}

Variables inline_body(const Graph& body, const Graph& graph, ListView<Variable> arguments,
                      const std::function<Variable(const Variable&, const Variable&)>& adjust) {
  GraphData& source = GraphData::of(body);
  Variables copies;
  auto next_argument = arguments.begin();
  while (copies.size() < source.variables.size()) {
    const VariableData& variable = source.variables[copies.size()];
    if (variable.kind == VariableKind::placeholder) {
      copies.push_back(*next_argument++);
    } else if (variable.kind == VariableKind::op_output) {
      const Node node = source.node(variable.node);
      Variables inputs;
      for (const Variable& input : node.inputs) inputs.push_back(copies[input.index()]);
      const Variables outputs = replay(node, inputs);
      for (std::size_t i = 0; i < outputs.size(); ++i)
        copies.push_back(adjust ? adjust(node.outputs[i], outputs[i]) : outputs[i]);
    } else {
      copies.push_back(GraphData::of(graph).add(
          {.type = variable.type, .kind = VariableKind::constant, .value = variable.value}));
    }
  }
  Variables results;
  for (const int index : source.outputs) results.push_back(copies[index]);
  return results;
}

Variables make_scratch_placeholders(const TensorTypes& types) {
  const Graph scratch;
  Variables inputs;
  for (const TensorType& type : types)
    inputs.push_back(GraphData::of(scratch).add({.type = type, .kind = VariableKind::placeholder}));
  return inputs;
}

Variables make_placeholders_like(ListView<Variable> variables) {
  Variables placeholders = make_scratch_placeholders(get_types(variables));
  for (std::size_t i = 0; i < variables.size(); ++i) {
    if (variables[i].kind() != VariableKind::constant) continue;
    GraphData::get_data(placeholders[i]).kind = VariableKind::constant;
    GraphData::get_data(placeholders[i]).value = GraphData::get_data(variables[i]).value;
  }
  return placeholders;
}

TensorTypes infer_result_types(const Graph& body, const TensorTypes& arguments) {
  const TensorTypes declared = get_types(body.placeholders());
  if (declared.size() != arguments.size())
    fail(ErrorCode::invalid_argument, "the body does not match the inputs");
  for (std::size_t i = 0; i < declared.size(); ++i)
    require_type(arguments[i], declared[i], "the body's argument", i);
  if (declared == arguments) return get_types(body.outputs());
  const Variables inputs = make_scratch_placeholders(arguments);
  return get_types(inline_body(body, inputs[0].graph(), inputs));
}

void require_type(const TensorType& actual, const TensorType& expected, std::string_view what,
                  std::size_t index) {
  if (actual.dtype == expected.dtype && compatible(actual.shape, expected.shape)) return;
  fail(actual.dtype == expected.dtype ? ErrorCode::shape_mismatch : ErrorCode::dtype_mismatch, what,
       " ", index, " must be ", expected, ", not ", actual);
}

TensorTypes get_types(ListView<Variable> variables) {
  TensorTypes types;
  for (const Variable& variable : variables) types.push_back(variable.type());
  return types;
}

Variables substitute(ListView<Variable> results, ListView<Variable> from, ListView<Variable> to) {
  GraphData& graph = GraphData::of(from[0]);
  const int first = std::ranges::min(from, {}, &Variable::index).index();
  const int end = static_cast<int>(graph.variables.size());
  std::vector<bool> needed(end);
  for (const Variable& result : results) {
    if (&GraphData::of(result) == &graph) needed[result.index()] = true;
  }
  for (int index = end - 1; index > first; --index) {
    const int node = graph.variables[index].node;
    if (!needed[index] || node < 0) continue;
    for (const int input : graph.nodes[node].inputs) needed[input] = true;
  }

  HashMap<int, Variable> copies;
  for (std::size_t i = 0; i < from.size(); ++i) copies[from[i].index()] = to[i];
  const auto is_replaced = [&](const Variable& x) {
    return &GraphData::of(x) == &graph && copies.contains(x.index());
  };
  const auto map_to_copies = [&](ListView<Variable> originals) {
    Variables list;
    for (const Variable& x : originals) list.push_back(is_replaced(x) ? copies[x.index()] : x);
    return list;
  };
  for (int index = first; index < end; ++index) {
    if (!needed[index] || graph.variables[index].node < 0 || copies.contains(index)) continue;
    const Node node = graph.node(graph.variables[index].node);
    if (std::ranges::none_of(node.inputs, is_replaced)) continue;
    const Variables outputs = replay(node, map_to_copies(node.inputs));
    for (std::size_t i = 0; i < outputs.size(); ++i)
      copies.try_emplace(node.outputs[i].index(), outputs[i]);
  }
  return map_to_copies(results);
}

}  // namespace gradgraph
