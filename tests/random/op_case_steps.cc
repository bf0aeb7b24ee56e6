// The step that reaches every op: it builds an op case on values near the case's own inputs.

#include "../op_cases/op_cases.h"
#include "random_graph.h"

namespace gradgraph::random_graphs {
namespace {

/// Repeats the rows of `tensor` cyclically to `count` rows.
Tensor repeat_rows(const Tensor& tensor, std::int64_t count) {
  Integers shape = tensor.shape().sizes();
  const std::int64_t copies = count / shape[0] + 1;
  shape[0] *= copies;
  return stack_copies(tensor, copies).reshaped(shape).rows(0, count);
}

bool is_applicable(const RandomGraph& g, const OpTestCase& op_case) {
  if (op_case.op == "random_uniform") return g.spec().dtype == DType::f64;
  if (g.spec().has_ambiguous_padding() && op_case.op.find("conv") != std::string::npos)
    return false;
  // A body cannot write parameters, nor change its shapes with its values.
  if (g.depth() == 0) return true;
  FedGraph fed;
  Variables inputs;
  for (const Tensor& input : op_case.inputs) inputs.push_back(fed.feed(input));
  op_case.build(inputs);
  return fed.graph.parameters().empty() &&
         std::ranges::all_of(fed.graph.variables(),
                             [](const Variable& each) { return each.shape().is_known(); });
}

Variable apply_op_case(RandomGraph& g, const Variable& x) {
  static const OpTestCases op_cases = get_all_op_cases();
  const OpTestCase& op_case = op_cases[g.draw_below(std::ssize(op_cases))];
  if (!is_applicable(g, op_case)) return x;
  // The scan's op case doubles its value in each iteration.
  const std::int64_t max_row_count = op_case.op == "scan" ? 20 : 5000;
  std::int64_t max_input_size = 1;
  for (const Tensor& input : op_case.inputs)
    max_input_size = std::max(max_input_size, input.element_count());
  const std::int64_t rows =
      g.draw_size(std::min(2 * g.spec().element_limit / max_input_size, max_row_count));
  // These two need a multiple of a block, and a permutation.
  const bool is_resized =
      !g.draw_one_in(4) && op_case.op != "batch_to_space" && op_case.op != "invert_permutation";
  Variables inputs;
  for (Tensor value : op_case.inputs) {
    if (is_resized && inputs.size() < op_case.extremes.batched) value = repeat_rows(value, rows);
    Variable input = g.add_input(value);
    if (is_floating(value.dtype()))
      input = input + tanh(g.resize_to_shape(inputs.empty() ? x : g.draw_earlier_value(),
                                             value.shape().sizes())) *
                          0.01;
    inputs.push_back(g.hide_shape(input));
  }
  const NameScope scope(g.fed.graph, g.make_name());
  Variable result;
  try {
    result = op_case.build(inputs);
  } catch (const Error& error) {
    // Some op cases take gradients, which cannot cross the boundary of a body.
    if (std::string_view(error.what()).find("inside the body") == std::string_view::npos) throw;
    return x;
  }
  return is_floating(result.dtype()) ? asinh(result) : asinh(cast(result, x.dtype()));
}

}  // namespace

Steps get_op_case_steps() {
  Steps steps(20, apply_op_case);
  return steps;
}

}  // namespace gradgraph::random_graphs
