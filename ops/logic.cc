#include "ops/logic.h"

#include "graph/graph_data.h"
#include "ops/math.h"
#include "ops/operands.h"
#include "ops/rules.h"

namespace gradgraph {
namespace {

/// Whether one of the comparisons nearest to `condition` is between f64 values.
bool compares_f64(const Variable& condition) {
  // Keeps a long chain of masks, with a `where` on each, from taking quadratic time.
  constexpr std::size_t max_visited_variables = 64;
  Variables queue{condition};
  for (std::size_t i = 0; i < std::min(queue.size(), max_visited_variables); ++i) {
    if (queue[i].dtype() == DType::f64) return true;
    if (queue[i].dtype() != DType::boolean) continue;
    if (const std::optional<Node> node = queue[i].producer())
      queue.insert(queue.end(), node->inputs.begin(), node->inputs.end());
  }
  return false;
}

}  // namespace

void register_logic_ops(OpRegistry& registry) {
  for (const char* name : {"equal", "not_equal", "less", "less_equal"}) {
    registry.add(elementwise(name, 2, Accepts::anything, no_gradient, DType::boolean));
  }
  const auto logical = [&](std::string name, int inputs,
                           std::function<Variables(const Node&)> decompose) {
    DifferentialFunction function =
        elementwise(std::move(name), inputs, Accepts::booleans, no_gradient);
    function.decompose = std::move(decompose);
    registry.add(std::move(function));
  };
  logical("logical_and", 2, [](const Node& node) { return call_op("minimum", node.inputs); });
  logical("logical_or", 2, [](const Node& node) { return call_op("maximum", node.inputs); });
  logical("logical_not", 1, [](const Node& node) { return Variables{node.inputs[0] == false}; });

  registry.add({
      .name = "where",
      .min_inputs = 3,
      .infer =
          [](const Node& node) {
            if (node.dtype(0) != DType::boolean)
              fail(ErrorCode::dtype_mismatch, "the condition must be bool, not ", node.dtype(0));
            return TensorTypes{
                {common_dtype(node, Accepts::anything, 1),
                 broadcast_shapes(node.shape(0), broadcast_shapes(node.shape(1), node.shape(2)))}};
          },
      .do_diff = each_input([](const DiffContext& context, std::size_t input) {
        const Variable& condition = context.inputs[0];
        return input == 1 ? where(condition, context.upstream(), 0)
                          : where(condition, 0, context.upstream());
      }),
  });
}

Variable equal(const Operand& a, const Operand& b) { return make("equal", resolve({&a, &b})); }
Variable not_equal(const Operand& a, const Operand& b) {
  return make("not_equal", resolve({&a, &b}));
}
Variable less(const Operand& a, const Operand& b) { return make("less", resolve({&a, &b})); }
Variable less_equal(const Operand& a, const Operand& b) {
  return make("less_equal", resolve({&a, &b}));
}
Variable greater(const Operand& a, const Operand& b) { return make("less", resolve({&b, &a})); }
Variable greater_equal(const Operand& a, const Operand& b) {
  return make("less_equal", resolve({&b, &a}));
}
Variable is_nan(const Input& x) { return not_equal(x, x); }

Variable is_finite(const Input& x) {
  return is_floating(x.dtype()) ? abs(x) < std::numeric_limits<double>::infinity() : equal(x, x);
}

Variable logical_and(const Operand& a, const Operand& b) {
  return make("logical_and", resolve({&a, &b}));
}
Variable logical_or(const Operand& a, const Operand& b) {
  return make("logical_or", resolve({&a, &b}));
}
Variable logical_not(const Input& x) { return make("logical_not", {x}); }

Variable where(const Input& condition, const Operand& a, const Operand& b) {
  const Graph graph = condition.graph();
  if (a.is_number() && b.is_number()) {
    const DType dtype = compares_f64(condition) ? DType::f64 : DType::f32;
    GraphData& data = GraphData::of(graph);
    return make("where", {condition, data.add_weak_constant(a.number(), dtype),
                          data.add_weak_constant(b.number(), dtype)});
  }
  const Variable& like = a.is_number() ? b.variable() : a.variable();
  return make("where", {condition, resolve_like(a, like, graph), resolve_like(b, like, graph)});
}

Variable is_infinite(const Input& x) {
  return is_floating(x.dtype()) ? abs(x) == std::numeric_limits<double>::infinity()
                                : not_equal(x, x);
}

Variable logical_xor(const Operand& a, const Operand& b) {
  const Variables operands = resolve({&a, &b});
  return logical_not(operands[0]) == operands[1];
}

}  // namespace gradgraph
