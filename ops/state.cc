#include "ops/state.h"

#include "graph/graph_data.h"
#include "graph/names.h"
#include "ops/check_magnitude.h"
#include "ops/rules.h"

namespace gradgraph {
namespace {

TensorTypes infer_like_first(const Node& node) { return {node.inputs[0].type()}; }
Variables pass_gradient_to_first(const DiffContext& context) { return context.upstreams; }

DifferentialFunction make_store_op(std::string name, Accepts accepts,
                                   std::vector<NamedAttribute> attributes) {
  return {
      .name = std::move(name),
      .min_inputs = 2,
      .attributes = std::move(attributes),
      .infer =
          [=](const Node& node) {
            if (node.inputs[0].kind() != VariableKind::parameter ||
                &GraphData::of(node.inputs[0]) != &get_target_graph(node.inputs)) {
              fail(
                  ErrorCode::invalid_argument,
                  "only a parameter can be changed, and not from inside a loop's body or a branch");
            }
            common_dtype(node, accepts);
            require_shape(node, 1, node.shape(0), "the value");
            return infer_like_first(node);
          },
      .do_diff = [](const DiffContext& context) { return Variables{{}, context.upstream()}; },
  };
}

}  // namespace

void register_state_ops(OpRegistry& registry) {
  registry.add(make_store_op("assign", Accepts::anything, {}));
  registry.add(make_store_op("track_average", Accepts::floats, {{"rate", 0.1}}));
  registry.add({
      .name = "with_effects",
      .max_inputs = DifferentialFunction::any_number,
      .infer = infer_like_first,
      .do_diff = pass_gradient_to_first,
      .decompose = [](const Node& node) { return Variables{node.inputs[0]}; },
  });
  registry.add({
      .name = "check_finite",
      .attributes = {{"what", "a value"}, {"limit", std::numeric_limits<double>::infinity()}},
      .infer =
          [](const Node& node) {
            return TensorTypes{{common_dtype(node, Accepts::floats), node.shape(0)}};
          },
      .do_diff = pass_gradient_to_first,
  });
  registry.add(elementwise("if_training", 2, Accepts::anything,
                           each_input([](const DiffContext& context, std::size_t input) {
                             return input == 0 ? if_training(context.upstream(), 0)
                                               : if_training(0, context.upstream());
                           })));
}

Variable assign(const Input& parameter, const Input& value) {
  return make("assign", {parameter, value});
}

Variable track_average(const Input& average, const Input& value, double rate) {
  return make("track_average", {average, value}, {{"rate", rate}});
}

Variable with_effects(const Input& x, ListView<Variable> effects) {
  Variables inputs{x};
  inputs.insert(inputs.end(), effects.begin(), effects.end());
  return make("with_effects", inputs);
}

Variable check_finite(const Input& x, std::string_view what) {
  check_name(what);
  return make("check_finite", {x}, {{"what", std::string(what)}});
}

Variable check_magnitude(const Variable& x, double limit, std::string_view what) {
  return make("check_finite", {x}, {{"what", std::string(what)}, {"limit", limit}});
}

Variable if_training(const Operand& in_training, const Operand& in_inference) {
  return make("if_training", resolve({&in_training, &in_inference}));
}

}  // namespace gradgraph
