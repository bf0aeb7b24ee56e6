#include "executor/backends/cpu/kernels/generated/dataflow.h"

#include <algorithm>
#include <bit>

namespace gradgraph::engine::generated {
namespace {

/// Counts only the uses by nodes that a store needs. A store counts as used once.
std::vector<int> count_uses(const std::vector<DataflowNode>& nodes) {
  std::vector<int> uses(nodes.size());
  for (std::size_t id = nodes.size(); id-- > 0;) {
    if (nodes[id].is_store()) uses[id] = 1;
    for (const NodeId argument : nodes[id].arguments) {
      if (uses[id] > 0 && argument != no_node) ++uses[argument];
    }
  }
  return uses;
}

/// a * b + c -> multiply_add(a, b, c), and the like, if the product has no other use
void contract_products(std::vector<DataflowNode>& nodes, std::vector<int>& uses) {
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    DataflowNode& sum = nodes[id];
    if (uses[id] == 0 || (sum.operation != Operation::add && sum.operation != Operation::subtract))
      continue;
    for (const std::size_t side : {1, 0}) {
      const NodeId product = sum.arguments[side];
      if (nodes[product].operation != Operation::multiply || uses[product] != 1) continue;
      const Operation difference =
          side == 0 ? Operation::multiply_subtract : Operation::negated_multiply_add;
      sum = {sum.operation == Operation::add ? Operation::multiply_add : difference,
             {nodes[product].arguments[0], nodes[product].arguments[1], sum.arguments[1 - side]}};
      uses[product] = 0;
      break;
    }
  }
}

}  // namespace

NodeId Dataflow::add(const DataflowNode& node) {
  const auto [entry, added] = ids_.try_emplace(node, nodes_.size());
  if (added) nodes_.push_back(node);
  return entry->second;
}

NodeId Dataflow::add_number(double value) {
  return add({.operation = Operation::constant,
              .immediate = dtype_ == DType::f64
                               ? std::bit_cast<std::int64_t>(value)
                               : std::bit_cast<std::int32_t>(static_cast<float>(value))});
}

NodeId Dataflow::add_bool_map(ElementwiseOp function, NodeId a, NodeId b) {
  switch (function) {
    case ElementwiseOp::cast: return add(Operation::bit_and, a, add_number(1));
    case ElementwiseOp::minimum: return add(Operation::bit_and, a, b);
    case ElementwiseOp::maximum: return add(Operation::bit_or, a, b);
    case ElementwiseOp::not_equal: return add(Operation::bit_xor, a, b);
    default: return add(Operation::bit_xor, add(Operation::bit_xor, a, b), add_bool(true));
  }
}

NodeId Dataflow::add_simplified(Operation operation, std::array<NodeId, 3> arguments) {
  const auto [a, b, c] = arguments;
  const auto is_constant = [&](NodeId id) { return nodes_[id].operation == Operation::constant; };
  const NodeId zero = add_number(0);
  const NodeId one = add_number(1);
  const bool is_sum = operation == Operation::add;
  const bool is_product = operation == Operation::multiply;
  if ((is_sum && a == zero) || (is_product && a == one)) return b;
  if (((is_sum || operation == Operation::subtract) && b == zero) || (is_product && b == one))
    return a;
  // These make the zeros of a pad or of a unit vector vanish in `multiply_or_zero`.
  if (operation == Operation::equal && b == zero && is_constant(a))
    return add_bool(a == zero || a == add_number(-0.0));
  if (operation == Operation::bit_and_not && a == add_bool(true)) return zero;
  if (operation == Operation::bit_and_not && a == zero) return b;
  return add({operation, arguments});
}

NodeId Dataflow::add_traced_map(ElementwiseOp function, std::array<NodeId, 3> arguments) {
  const auto arity = static_cast<int>(arguments.size() - std::ranges::count(arguments, no_node));
  const auto [definition, added] = definitions_.try_emplace(function);
  if (added) {
    MapChain chain{arity, {}};
    chain.nodes.push_back({function, {0, 1, 2}});
    chain.nodes[0].operands.resize(arity);
    definition->second = trace_chain(chain);
  }
  absl::InlinedVector<NodeId, 12> values(arguments.begin(), arguments.begin() + arity);
  for (const VectorInstruction& instruction : std::span(definition->second).subspan(arity)) {
    std::array operands{no_node, no_node, no_node};
    for (std::size_t i = 0; i < instruction.operands.size(); ++i)
      operands[i] = values[instruction.operands[i]];
    const NodeId value = instruction.op == Operation::constant
                             ? add_number(instruction.constant)
                             : add_simplified(instruction.op, operands);
    values.push_back(value);
  }
  return values.back();
}

NodeId Dataflow::add_map(ElementwiseOp function, DType argument_dtype,
                         std::array<NodeId, 3> arguments) {
  const NodeId a = arguments[0];
  if (argument_dtype == DType::boolean && function != ElementwiseOp::where)
    return add_bool_map(function, a, arguments[1]);
  if (function == ElementwiseOp::cast)
    return add_traced_map(ElementwiseOp::not_equal, {a, add_number(0), no_node});
  return is_traceable(function)
             ? add_traced_map(function, arguments)
             : add({Operation::call, arguments, static_cast<std::int64_t>(function)});
}

NodeId Dataflow::add_reduction(ElementwiseOp function, absl::Span<const NodeId> terms) {
  if (terms.size() == 1) return terms[0];
  const std::size_t half = (terms.size() + 1) / 2;
  return add_map(function, dtype_,
                 {add_reduction(function, terms.first(half)),
                  add_reduction(function, terms.subspan(half)), no_node});
}

std::vector<DataflowNode> Dataflow::schedule(std::size_t final_store_count) const {
  std::vector<DataflowNode> nodes = nodes_;
  std::vector<int> uses = count_uses(nodes);
  contract_products(nodes, uses);
  // The number of calls on the longest path to each node.
  std::vector<int> depths(nodes.size());
  std::vector<NodeId> order;
  for (NodeId id = 0; id < std::ssize(nodes); ++id) {
    if (uses[id] == 0) continue;
    order.push_back(id);
    for (const NodeId argument : nodes[id].arguments) {
      if (argument != no_node) depths[id] = std::max(depths[id], depths[argument]);
    }
    if (nodes[id].operation == Operation::call) ++depths[id];
  }
  const auto get_sort_key = [&](NodeId id) {
    const bool is_call = nodes[id].operation == Operation::call;
    return std::tuple(depths[id], !is_call, is_call ? nodes[id].immediate : 0, id);
  };
  std::ranges::sort(order.begin(), order.end() - static_cast<std::ptrdiff_t>(final_store_count), {},
                    get_sort_key);
  std::vector<NodeId> positions(nodes.size());
  std::vector<DataflowNode> scheduled;
  for (const NodeId id : order) {
    positions[id] = static_cast<NodeId>(scheduled.size());
    for (NodeId& argument : scheduled.emplace_back(nodes[id]).arguments) {
      if (argument != no_node) argument = positions[argument];
    }
  }
  return scheduled;
}

}  // namespace gradgraph::engine::generated
