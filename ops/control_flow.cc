// A body has a placeholder for each of its node's inputs.
//
//   cond             (predicate, outer variables...)
//   static_cond      (selector, outer variables...), whose selector has 1 element for true and 0
//                    for false
//   while_loop       (condition, iteration count, carries..., outer variables...)

#include "ops/control_flow.h"

#include "graph/body.h"
#include "ops/arithmetic.h"
#include "ops/custom_gradient.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/static_cond.h"
#include "ops/while_gradient.h"

namespace gradgraph {
namespace {

void require_condition(const Variable& condition) {
  if (condition.dtype() == DType::boolean && compatible(condition.shape(), Shape{})) return;
  fail(condition.dtype() == DType::boolean ? ErrorCode::shape_mismatch : ErrorCode::dtype_mismatch,
       "the condition must be a bool scalar, not ", condition.type());
}

void require_equal_result_counts(const TensorTypes& first, const TensorTypes& second) {
  if (first.size() != second.size() || first.empty())
    fail(ErrorCode::invalid_argument, "the branches give ", first.size(), " and ", second.size(),
         " results");
}

TensorTypes infer_cond(const Node& node) {
  require_condition(node.inputs[0]);
  TensorTypes types = infer_result_types(node.attribute<Graph>("if_true"), get_types(node.inputs));
  const TensorTypes others =
      infer_result_types(node.attribute<Graph>("if_false"), get_types(node.inputs));
  require_equal_result_counts(types, others);
  for (std::size_t i = 0; i < types.size(); ++i)
    require_type(others[i], types[i], "the second branch's result", i);
  return types;
}

/// The branch that a static_cond selects, or null before its selector's length is known.
const Graph* find_selected_branch(const Node& node) {
  const Dim length = require_dims(node, 0, 1, "the selector")[0];
  return length.is_known() ? &node.attribute<Graph>(length == 0 ? "if_false" : "if_true") : nullptr;
}

/// The most specific shape that covers both.
Shape generalize_shapes(const Shape& a, const Shape& b) {
  if (!a.has_rank() || !b.has_rank() || a.rank() != b.rank()) return Shape::unknown();
  std::vector<Dim> dims;
  for (int axis = 0; axis < a.rank(); ++axis) dims.push_back(a[axis] == b[axis] ? a[axis] : Dim());
  return dims;
}

TensorTypes infer_static_cond(const Node& node) {
  TensorTypes types = get_types(node.attribute<Graph>("if_true").outputs());
  const TensorTypes others = get_types(node.attribute<Graph>("if_false").outputs());
  require_equal_result_counts(types, others);
  for (std::size_t i = 0; i < types.size(); ++i) {
    types[i].shape = generalize_shapes(types[i].shape, others[i].shape);
    require_type(others[i], types[i], "the second branch's result", i);
  }
  // Inference on the inputs' types is limited to the selected branch, since the other may fail.
  if (const Graph* branch = find_selected_branch(node))
    return infer_result_types(*branch, get_types(node.inputs));
  for (const char* name : {"if_true", "if_false"}) {
    if (node.attribute<Graph>(name).placeholders().size() != node.inputs.size())
      fail(ErrorCode::invalid_argument, "the body does not match the inputs");
  }
  return types;
}

Variables decompose_static_cond(const Node& node) {
  const Graph* branch = find_selected_branch(node);
  if (branch == nullptr)
    fail(ErrorCode::shape_mismatch, "static_cond: the predicate is known only in a plan");
  return inline_body(*branch, node.inputs[0].graph(), node.inputs);
}

/// The same op, with branches that recompute the forward branches and differentiate them.
Variables cond_gradients(const DiffContext& context) {
  const auto backward = [&](std::string_view branch_name) {
    return [&context, branch_name] {
      const LocationScope location(context.location);
      Variables arguments;
      Variables targets;
      for (const Variable& input : context.inputs) {
        arguments.push_back(identity(input));
        if (context.wanted[arguments.size() - 1]) targets.push_back(arguments.back());
      }
      const Variables results =
          inline_body(context.attribute<Graph>(branch_name), arguments[0].graph(), arguments);
      return fill_undefined_with_zeros(context.differentiate(results, context.upstreams, targets),
                                       targets);
    };
  };
  const Variables found = add_conditional(context.function->name, context.inputs[0],
                                          backward("if_true"), backward("if_false"));
  Variables gradients(context.inputs.size());
  for (std::size_t i = 0, next = 0; i < gradients.size(); ++i) {
    if (context.wanted[i]) gradients[i] = found[next++];
  }
  return gradients;
}

TensorTypes infer_while(const Node& node) {
  require_condition(node.inputs[0]);
  require_type(node.inputs[1].type(), {DType::i64, {}}, "input", 1);
  TensorTypes types = get_types(node.inputs);
  const TensorTypes next = infer_result_types(node.attribute<Graph>("body"), types);
  if (next.size() < while_control_carries || next.size() > types.size())
    fail(ErrorCode::invalid_argument, "the body does not match the inputs");
  types.resize(next.size());
  for (std::size_t i = 0; i < types.size(); ++i) {
    const bool is_control = i < while_control_carries;
    require_type(next[i], types[i], is_control ? "the body's result" : "the next value of carry",
                 is_control ? i : i - while_control_carries);
  }
  return types;
}

/// A condition, built once so that it can be inlined before the loop and after each step.
struct Condition {
  Condition(const std::function<Variable(const Variables&)>& condition,
            ListView<Variable> initial) {
    const BodyScope scope(find_innermost_graph(initial), BodyKind::guarded);
    scope.step_argument();
    const Variable result = call_user_function(condition, scope.arguments_like(initial));
    require_condition(result);
    (body = scope.graph()).set_outputs({result});
    captured = scope.captured();
  }

  /// `state` is the iteration count followed by the carries.
  Variables prepend_condition(Variables state) const {
    Variables arguments = state;
    arguments.insert(arguments.end(), captured.begin(), captured.end());
    state.insert(state.begin(),
                 inline_body(body, find_innermost_graph(arguments).handle(), arguments)[0]);
    return state;
  }

  Graph body;
  Variables captured;
};

}  // namespace

void register_control_flow_ops(OpRegistry& registry) {
  constexpr int any_number = DifferentialFunction::any_number;
  registry.add({.name = "cond",
                .max_inputs = any_number,
                .attributes = {{"if_true", Graph()}, {"if_false", Graph()}},
                .infer = infer_cond,
                .do_diff = cond_gradients,
                .outputs = any_number});
  registry.add({.name = "static_cond",
                .max_inputs = any_number,
                .attributes = {{"if_true", Graph()}, {"if_false", Graph()}},
                .infer = infer_static_cond,
                .do_diff = cond_gradients,
                .decompose = decompose_static_cond,
                .outputs = any_number});
  registry.add({.name = "while_loop",
                .min_inputs = while_control_carries,
                .max_inputs = any_number,
                .attributes = {{"body", Graph()}},
                .infer = infer_while,
                .do_diff = differentiate_while,
                .outputs = any_number});
  registry.add(make_custom_gradient_op());
  registry.add(make_checkpoint_stride_op());
}

Variables add_conditional(std::string_view op, const Variable& selector,
                          const std::function<Variables()>& if_true,
                          const std::function<Variables()>& if_false) {
  Variables captured;
  const auto build = [&](const std::function<Variables()>& branch) {
    const BodyScope scope(GraphData::of(selector), BodyKind::guarded);
    scope.argument(selector.type());
    for (const Variable& outer : captured) GraphData::of(scope.graph()).capture(outer);
    scope.graph().set_outputs(call_user_function(branch));
    captured = scope.captured();
    return scope.graph();
  };
  const Graph first = build(if_true);
  const std::size_t first_capture_count = captured.size();
  const Graph second = build(if_false);
  for (const Variable& outer : std::span(captured).subspan(first_capture_count))
    GraphData::of(first).add({.type = outer.type(), .kind = VariableKind::placeholder});
  captured.insert(captured.begin(), selector);
  return call_op(op, captured, {{"if_true", first}, {"if_false", second}});
}

Variables cond(const Input& predicate, const std::function<Variables()>& if_true,
               const std::function<Variables()>& if_false) {
  return add_conditional("cond", predicate, if_true, if_false);
}

Variables static_cond(const Variable& predicate, const std::function<Variables()>& if_true,
                      const std::function<Variables()>& if_false) {
  require_condition(predicate);
  // Static inputs must follow a fixed number of others, so the predicate is passed as a size.
  const Variable length = reshape(cast(predicate, DType::i64), {1});
  return add_conditional("static_cond", broadcast_to(make_scalar_like(predicate, 0), length),
                         if_true, if_false);
}

Variable cond(const Input& predicate, const std::function<Variable()>& if_true,
              const std::function<Variable()>& if_false) {
  return cond(
      predicate, [&] { return Variables{if_true()}; }, [&] { return Variables{if_false()}; })[0];
}

Variables while_loop(const std::function<Variable(const Variables&)>& condition,
                     const std::function<Variables(const Variables&)>& step,
                     ListView<Variable> initial, const CallSite&) {
  if (initial.empty()) fail(ErrorCode::invalid_argument, "while_loop needs a carry");
  const Condition loop_condition(condition, initial);
  Variables inputs{initial[0].graph().constant(Tensor::zeros({}, DType::i64))};
  inputs.insert(inputs.end(), initial.begin(), initial.end());
  inputs = loop_condition.prepend_condition(inputs);
  Graph body;
  {
    const BodyScope scope(find_innermost_graph(inputs), BodyKind::guarded);
    scope.argument({DType::boolean, {}});
    const Variable steps = scope.step_argument();
    Variables next = call_user_function(step, scope.arguments_like(initial));
    if (next.size() != initial.size())
      fail(ErrorCode::invalid_argument, "while_loop: the step is given ", initial.size(),
           " carries but returns ", next.size());
    for (std::size_t i = 0; i < next.size(); ++i)
      require_type(next[i].type(), initial[i].type(), "while_loop: the next value of carry", i);
    next.insert(next.begin(), steps + 1);
    (body = scope.graph()).set_outputs(loop_condition.prepend_condition(next));
    for (const Variable& outer : scope.captured()) inputs.push_back(outer);
  }
  const Variables outputs = call_op("while_loop", inputs, {{"body", body}});
  return {outputs.begin() + while_control_carries, outputs.end()};
}

}  // namespace gradgraph
