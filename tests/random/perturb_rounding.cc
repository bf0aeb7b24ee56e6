#include <set>

#include "perturb_rounding.h"

namespace gradgraph::random_graphs {

namespace {

/// These only pass values on, and some gradient rules look for an input among the results.
bool is_exact(const DifferentialFunction& function) {
  static const std::set<std::string> selections{"max",         "min",        "maximum", "minimum",
                                                "maximum_n",   "clip",       "where",   "identity",
                                                "scatter_max", "scatter_min"};
  return function.type == OpType::shape || selections.contains(function.name);
}

}  // namespace

Graph perturb_rounding(const Graph& graph, DType dtype, std::uint64_t seed) {
  Graph copy = graph.clone();
  Variables current = copy.variables();
  const double amount =
      std::ldexp(dtype == DType::f64 ? 1e-14 : 4e-6, -3 * static_cast<int>(seed / 2 % 3));
  const auto perturb = [&](const Variable& x, std::uint64_t own_seed) {
    if (x.dtype() != DType::f64) return x;
    const Variable error =
        seed % 2 == 1 && x.shape().is_known()
            ? copy.constant(make_random_tensor(x.shape(), own_seed))
            : sin(tanh(x) * 1e6 + make_random_tensor({}, own_seed).item<double>() * 100);
    // Plans do not keep the sign of a zero.
    const Variable moved =
        x * (1 + error * amount) *
        where(x == 0, ones_like(x) * make_random_tensor({}, ~own_seed).item<double>(), 1);
    return cast(cast(moved, dtype), DType::f64);
  };
  const Variables originals = current;
  for (const Variable& variable : originals) {
    std::optional<Node> node = variable.producer();
    if (!node || !node->outputs[0].is(variable)) continue;
    for (Attribute& attribute : node->attributes) {
      if (auto* body = std::get_if<Graph>(&attribute)) *body = perturb_rounding(*body, dtype, seed);
    }
    Variables inputs;
    for (const Variable& input : node->inputs) {
      const bool is_written = inputs.empty() && (node->function->name == "assign" ||
                                                 node->function->name == "track_average");
      const bool is_leaf =
          input.kind() == VariableKind::placeholder || input.kind() == VariableKind::parameter;
      Variable given = current[input.index()];
      if (is_leaf && !is_written) given = perturb(input, seed << 32 | input.index());
      if (input.kind() == VariableKind::constant && input.dtype() == DType::f64)
        given = copy.constant(input.value().cast(dtype).cast(DType::f64));
      inputs.push_back(given);
    }
    int index = variable.index();
    for (const Variable& output : replay(*node, inputs)) {
      current[index] = is_exact(*node->function) ? output : perturb(output, seed << 32 | index);
      ++index;
    }
  }
  Variables outputs;
  for (const Variable& output : graph.outputs()) outputs.push_back(current[output.index()]);
  copy.set_outputs(outputs);
  return copy;
}

}  // namespace gradgraph::random_graphs
