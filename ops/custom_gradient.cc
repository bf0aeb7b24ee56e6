#include "ops/custom_gradient.h"

#include "graph/body.h"
#include "graph/editing.h"
#include "ops/control_flow.h"
#include "ops/rules.h"

namespace gradgraph {
namespace {

TensorTypes infer_custom_gradient(const Node& node) {
  const TensorTypes gradients =
      infer_result_types(node.attribute<Graph>("rule"), get_types(node.inputs));
  if (gradients.size() >= node.inputs.size())
    fail(ErrorCode::invalid_argument, "the rule does not match the inputs");
  for (std::size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].dtype != node.dtype(i + 1))
      require_type(gradients[i], node.inputs[i + 1].type(), "gradient", i);
    require_broadcast(node.shape(i + 1), gradients[i].shape);
  }
  return {node.inputs[0].type()};
}

bool is_produced_by(const Variable& variable, std::string_view op) {
  const std::optional<Node> node = variable.producer();
  return node && node->function->name == op;
}

/// The variable that `x` is a copy of, through any chain of `identity` and `stop_gradient`.
Variable find_original(Variable x) {
  while (is_produced_by(x, "identity") || is_produced_by(x, "stop_gradient"))
    x = x.producer().value_or(Node()).inputs[0];
  return x;
}

/// The outer variables of the rule, rebuilt so that higher derivatives are correct. What was
/// computed from a `stop_gradient` of the value now reads the node's output, and so is
/// differentiated by the rule. Any other `stop_gradient` of a function of the inputs would drop a
/// term, so differentiating it becomes an error.
Variables reconnect_outer_variables(const Node& node, std::size_t input_count) {
  const std::span inputs = std::span(node.inputs).subspan(1, input_count);
  const Variables outer(node.inputs.begin() + 1 + std::ssize(inputs), node.inputs.end());
  const Variable original = find_original(node.inputs[0]);
  const auto is_input = [&](const Variable& x) {
    return std::ranges::any_of(inputs, [&](const Variable& input) { return input.is(x); });
  };
  const auto is_value_copy = [&](const Variable& x) {
    return !is_input(x) && is_produced_by(x, "stop_gradient") && find_original(x).is(original);
  };

  Variables boundary(inputs.begin(), inputs.end());
  std::ranges::copy_if(dependencies(outer, inputs), std::back_inserter(boundary), is_value_copy);
  Variables from;
  Variables to;
  for (const Variable& x : dependencies(outer, boundary)) {
    if (is_value_copy(x)) {
      from.push_back(x);
      to.push_back(node.outputs[0]);
    } else if (!is_input(x) && is_produced_by(x, "stop_gradient") &&
               std::ranges::any_of(dependencies({x}, inputs), is_input)) {
      from.push_back(x);
      to.push_back(make("stop_gradient", {x},
                        {{"error",
                          "a custom_gradient rule reads this value, so a higher derivative would "
                          "lack a term. Compute it from the custom_gradient's value or inputs, or "
                          "call stop_gradient inside the rule to hold it constant"}}));
    }
  }
  return from.empty() ? outer : substitute(outer, from, to);
}

Variables differentiate_by_rule(const DiffContext& context) {
  const auto& rule = context.attribute<Graph>("rule");
  const std::size_t input_count = rule.outputs().size();
  Variables arguments = context.inputs;
  // Where the rule reads the value, higher derivatives must go through the rule as well.
  std::ranges::replace_if(
      arguments, [&](const Variable& x) { return x.is(context.inputs[0]); }, context.output());
  const Variables outer = reconnect_outer_variables(context, input_count);
  for (std::size_t i = 0; i < outer.size(); ++i)
    if (!outer[i].is(context.inputs[0])) arguments[1 + input_count + i] = outer[i];
  arguments[0] = context.upstream();
  Variables gradients = inline_body(rule, context.output().graph(), arguments);
  gradients.insert(gradients.begin(), Variable());
  return gradients;
}

}  // namespace

DifferentialFunction make_custom_gradient_op() {
  return {.name = "custom_gradient",
          .max_inputs = DifferentialFunction::any_number,
          .attributes = {{"rule", Graph()}},
          .infer = infer_custom_gradient,
          .do_diff = differentiate_by_rule,
          .decompose = [](const Node& node) { return Variables{node.inputs[0]}; }};
}

Variable custom_gradient(const Input& value, ListView<Variable> inputs,
                         const std::function<Variables(const Variable&)>& rule) {
  Variables all{value};
  all.insert(all.end(), inputs.begin(), inputs.end());
  Graph body;
  {
    const BodyScope scope(find_innermost_graph(all), BodyKind::guarded);
    const Variables gradients = call_user_function(rule, scope.arguments_like(all)[0]);
    if (gradients.size() != inputs.size())
      fail(ErrorCode::invalid_argument, "custom_gradient: the rule gives ", gradients.size(),
           " gradients for ", inputs.size(), " inputs");
    (body = scope.graph()).set_outputs(gradients);
    for (const Variable& outer : scope.captured()) all.push_back(outer);
  }
  return make("custom_gradient", all, {{"rule", body}});
}

}  // namespace gradgraph
