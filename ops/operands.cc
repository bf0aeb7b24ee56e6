#include "ops/operands.h"

#include <algorithm>
#include <map>

#include "graph/editing.h"
#include "graph/graph_data.h"
#include "ops/control_flow.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

bool is_detached(const Variable& x) { return x.defined() && GraphData::of(x).is_detached; }

/// Copies x and its dependencies from its detached graph.
Variable copy_to_graph(const Variable& x, GraphData& target) {
  HashMap<int, Variable> copies;
  for (const Variable& original : dependencies({x})) {
    if (copies.contains(original.index())) continue;
    const std::optional<Node> node = original.producer();
    if (!node) {
      copies[original.index()] = target.copy_constant(GraphData::get_data(original));
      continue;
    }
    Variables inputs;
    for (const Variable& input : node->inputs) inputs.push_back(copies[input.index()]);
    const Variables outputs = replay(*node, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      GraphData::get_data(outputs[i]).is_weak = is_weak(node->outputs[i]);
      copies[node->outputs[i].index()] = outputs[i];
    }
  }
  return copies[x.index()];
}

void attach_inputs(Variables& inputs) {
  const auto attached = std::ranges::find_if_not(inputs, is_detached);
  GraphData& target = GraphData::of(attached == inputs.end() ? inputs[0] : *attached);
  for (Variable& input : inputs) {
    if (is_detached(input) && &GraphData::of(input) != &target)
      input = copy_to_graph(input, target);
  }
}

/// Marks the float outputs of a node whose float inputs are all weak. An attribute that is a dtype
/// or a body would not follow a conversion, so such a node's outputs stay as they are.
void propagate_weakness(const Variables& outputs) {
  const std::optional<Node> node = outputs.empty() ? std::nullopt : outputs[0].producer();
  if (!node) return;
  for (const Attribute& attribute : node->attributes) {
    if (std::holds_alternative<DType>(attribute) || std::holds_alternative<Graph>(attribute))
      return;
  }
  bool has_weak_float = false;
  for (const Variable& input : node->inputs) {
    if (!is_floating(input.dtype())) continue;
    if (!is_weak(input)) return;
    has_weak_float = true;
  }
  for (const Variable& output : outputs)
    GraphData::get_data(output).is_weak = has_weak_float && is_floating(output.dtype());
}

/// The input whose dtype the weak ones take: the first that is not weak, or else the widest.
/// Floats go before integers.
Variable find_dominant_input(std::span<const Variable> inputs) {
  const auto get_priority = [](const Variable& x) {
    if (x.dtype() == DType::boolean) return std::pair<int, std::int64_t>(0, 0);
    const int kind = is_floating(x.dtype()) ? 2 : 1;
    return is_weak(x) ? std::pair(kind, size_of(x.dtype())) : std::pair(2 + kind, std::int64_t{0});
  };
  return *std::ranges::max_element(inputs, {}, get_priority);
}

/// Converts the weak inputs that are floats, or those that are integers. Returns whether any
/// changed its dtype.
bool convert_weak_inputs(std::span<Variable> inputs, DTypeKind kind) {
  if (inputs.empty()) return false;
  const Variable dominant = find_dominant_input(inputs);
  const DType dtype = dominant.dtype();
  bool has_changed = false;
  for (Variable& input : inputs) {
    if (!is_weak(input) || get_traits(input.dtype()).kind != kind || input.dtype() == dtype)
      continue;
    input = convert_weak(input, dtype);
    if (input.dtype() != dtype) continue;
    // An f64 value is never computed again from its numbers, so it can stay weak.
    GraphData::get_data(input).is_weak = is_weak(dominant) && dtype == DType::f64;
    has_changed = true;
  }
  return has_changed;
}

/// The ops from the weak constants to the weak float x, on constants of another dtype.
Variable recompute_from_literals(const Variable& x, DType dtype) {
  GraphData& graph = GraphData::of(x);
  std::map<int, Variable> copies;  // In the graph's order, so a node follows its inputs.
  for (Variables stack{x}; !stack.empty();) {
    const Variable next = stack.back();
    stack.pop_back();
    if (!is_floating(next.dtype()) || !copies.try_emplace(next.index()).second) continue;
    if (const std::optional<Node> node = next.producer())
      stack.insert(stack.end(), node->inputs.begin(), node->inputs.end());
  }
  for (auto& [index, copy] : copies) {
    const std::optional<Node> node = graph.variable(index).producer();
    if (!node) {
      copy = graph.handle().constant(graph.variables[index].literal, dtype);
      continue;
    }
    Variables inputs = node->inputs;
    for (Variable& input : inputs) {
      if (is_floating(input.dtype())) input = copies[input.index()];
    }
    copy = replay(*node, inputs)[index - node->outputs[0].index()];
  }
  return copies[x.index()];
}

}  // namespace

bool is_weak(const Variable& x) { return x.defined() && GraphData::get_data(x).is_weak; }

Variables add_node_with_conversions(const DifferentialFunction& function, ListView<Variable> inputs,
                                    ListView<NamedAttribute> attributes) {
  if (std::ranges::none_of(inputs, [](const Variable& x) { return is_detached(x) || is_weak(x); }))
    return add_node(function, inputs, attributes);
  Variables converted(inputs.begin(), inputs.end());
  attach_inputs(converted);
  const std::span<Variable> operands = std::span(converted).first(
      std::min<std::size_t>(converted.size(), function.first_static_input));
  // Floats are converted first, since a weak integer beside them may be an index.
  while (true) {
    try {
      Variables outputs = add_node(function, converted, attributes);
      propagate_weakness(outputs);
      return outputs;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::dtype_mismatch ||
          !(convert_weak_inputs(operands, DTypeKind::floating) ||
            convert_weak_inputs(operands, DTypeKind::integer)))
        throw;
    }
  }
}

Variable convert_weak_float(const Variable& x, DType dtype) {
  if (dtype == x.dtype()) return add_node(get_identity_function(), {x})[0];
  if (!is_floating(dtype)) {
    const Variable exact = x.dtype() == DType::f64 ? x : recompute_from_literals(x, DType::f64);
    return make("cast", {exact}, {{"dtype", dtype}});
  }
  if (size_of(dtype) < size_of(x.dtype())) return make("cast", {x}, {{"dtype", dtype}});
  // The gradient must still reach x, which the recomputed value does not depend on.
  return custom_gradient(recompute_from_literals(x, dtype), {x}, [&](const Variable& upstream) {
    return Variables{cast(upstream, x.dtype())};
  });
}

Variable convert_weak(const Variable& x, DType dtype) {
  if (is_floating(x.dtype()) && is_floating(dtype)) return convert_weak_float(x, dtype);
  if (x.kind() == VariableKind::constant) {
    const VariableData& data = GraphData::get_data(x);
    return x.graph().constant(
        convert_number(is_floating(x.dtype()) ? Tensor::scalar(data.literal) : data.value, dtype));
  }
  const Node node = x.producer().value_or(Node());
  const auto is_constant = [](const Variable& input) {
    return input.kind() == VariableKind::constant;
  };
  if (node.function->name != "where" || !is_constant(node.inputs[1]) ||
      !is_constant(node.inputs[2]))
    return x;
  return replay(node, {node.inputs[0], convert_weak(node.inputs[1], dtype),
                       convert_weak(node.inputs[2], dtype)})[0];
}

Variable resolve_like(const Operand& operand, const Variable& like, const Graph& graph) {
  if (!operand.is_number()) return operand.variable();
  if (!is_weak(like)) return operand.resolve(graph, like.dtype());
  const bool keeps_dtype = !is_floating(like.dtype()) && is_floating(operand.number().dtype());
  return GraphData::of(graph).add_weak_constant(
      operand.number(), keeps_dtype ? operand.number().dtype() : like.dtype());
}

Variables resolve_list(OperandList list, const NumberBroadcaster& broadcast_number) {
  Variables variables(list.variables().begin(), list.variables().end());
  std::vector<const Operand*> operands;
  for (const Operand& operand : list.operands()) operands.push_back(&operand);
  if (operands.empty()) return variables;
  variables = resolve(operands);
  const Variable& like = (*std::ranges::find_if_not(operands, &Operand::is_number))->variable();
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (operands[i]->is_number() && broadcast_number)
      variables[i] = broadcast_number(variables[i], like);
  }
  return variables;
}

}  // namespace gradgraph
