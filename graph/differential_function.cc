#include "graph/differential_function.h"

#include "graph/graph_data.h"

namespace gradgraph {

Variables differentiate_through(const DiffContext& context,
                                const std::function<Variables(const Node&)>& build) {
  // Identity copies distinguish inputs that are the same variable, or that depend on one another.
  Node node = static_cast<const Node&>(context);
  Variables differentiated_inputs;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!context.wanted[i]) continue;
    node.inputs[i] = add_node(get_identity_function(), {node.inputs[i]})[0];
    differentiated_inputs.push_back(node.inputs[i]);
  }
  const Variables found =
      context.differentiate(build(node), context.upstreams, differentiated_inputs);
  Variables gradients(node.inputs.size());
  for (std::size_t i = 0, next = 0; i < gradients.size(); ++i) {
    if (context.wanted[i]) gradients[i] = found[next++];
  }
  return gradients;
}

const DifferentialFunction& get_identity_function() {
  // Never destroyed: graphs with static lifetimes point to it.
  static const auto* const function = new DifferentialFunction{
      .name = "identity",
      .infer = [](const Node& node) { return TensorTypes{node.inputs[0].type()}; },
      .do_diff = [](const DiffContext& context) { return context.upstreams; },
      .decompose = [](const Node& node) { return node.inputs; },
      .type = OpType::same_transform,
  };
  return *function;
}

}  // namespace gradgraph
