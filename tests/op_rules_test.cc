// The rules on NaN and on zero gradients, for every op that has a test case.

#include <set>

#include "op_cases/op_cases.h"

namespace {

/// An op test case on placeholders, with optimisation on or off.
struct OpGraph {
  OpGraph(const OpTestCase& op_case, bool optimize, DType float_type)
      : executor(fed.graph, {.optimize = optimize}) {
    for (const Tensor& input : op_case.inputs)
      inputs.push_back(
          fed.feed(input.cast(is_floating(input.dtype()) ? float_type : input.dtype())));
    output = op_case.build(inputs);
  }

  /// The output with one element of one input replaced, or nothing if the op rejects that.
  Numbers run_with_element(std::size_t input, std::int64_t element, double value) const {
    gg::Feeds feeds = fed.feeds;
    Tensor changed = feeds[input].value.cast(DType::f64);
    changed.mutable_values<double>()[element] = value;
    feeds[input].value = changed.cast(inputs[input].dtype());
    try {
      return executor.run({output}, feeds)[0].to_vector<double>();
    } catch (const gg::Error& error) {
      CHECK(error.code() != gg::ErrorCode::internal);
      return {};
    }
  }

  FedGraph fed;
  gg::Executor executor;
  Variables inputs;
  Variable output;
};

/// A comparison decides where their values go, or which are computed.
bool is_comparison_driven(const OpTestCase& op_case) {
  return std::set<std::string>{"sort", "top_k", "lu", "cond", "while_loop"}.contains(op_case.op);
}

}  // namespace

TEST_CASE("every result that depends on an input is NaN when that input is NaN") {
  for (const OpTestCase& op_case : get_all_op_cases()) {
    const OpGraph exact(op_case, false, DType::f64);
    if (!is_floating(exact.output.dtype()) || is_comparison_driven(op_case)) continue;
    const OpGraph fast(op_case, true, DType::f32);
    for (std::size_t input = 0; input < op_case.inputs.size(); ++input) {
      if (!is_floating(op_case.inputs[input].dtype())) continue;
      const Numbers values = op_case.inputs[input].to_vector<double>();
      for (std::int64_t element = 0; element < std::ssize(values); element += 1 + element / 4) {
        const Numbers above = exact.run_with_element(input, element, values[element] + 1e-6);
        const Numbers below = exact.run_with_element(input, element, values[element] - 1e-6);
        const Numbers between = exact.run_with_element(input, element, values[element]);
        for (const OpGraph* op_graph : {&exact, &fast}) {
          const Numbers nan_result = op_graph->run_with_element(input, element, not_a_number);
          if (nan_result.size() != above.size() || nan_result.size() != below.size()) continue;
          int dropped_nan_count = 0;
          for (std::size_t i = 0; i < nan_result.size(); ++i)
            dropped_nan_count += std::min(std::abs(above[i] - between[i]),
                                          std::abs(below[i] - between[i])) > 1e-10 &&
                                         !std::isnan(nan_result[i])
                                     ? 1
                                     : 0;
          CAPTURE(op_case.op, input, element, op_graph == &fast);
          CHECK(dropped_nan_count == 0);
        }
      }
    }
  }
}

TEST_CASE("every element-wise op turns a zero gradient into zeros, whatever its inputs") {
  const Numbers specials{not_a_number, inf, -inf, 0, -1, 1, -7.5, 1e30, 1e-30};
  int checked = 0;
  for (const OpTestCase& op_case : get_all_op_cases()) {
    const auto is_float = [](const Tensor& input) { return is_floating(input.dtype()); };
    if (!op_case.extremes.scalars || op_case.extremes.batched != op_case.inputs.size() ||
        !std::ranges::all_of(op_case.inputs, is_float))
      continue;
    // Every combination of the special values.
    FedGraph fed;
    Variables inputs;
    const auto count = static_cast<std::size_t>(std::pow(specials.size(), op_case.inputs.size()));
    for (std::size_t run = 1; run < count; run *= specials.size()) {
      Numbers values(count);
      for (std::size_t i = 0; i < count; ++i) values[i] = specials[i / run % specials.size()];
      inputs.push_back(fed.feed(f32(values)));
    }
    const Variable output = op_case.build(inputs);
    // check_finite rejects these inputs, and custom_gradient has a user-defined rule.
    if (output.type() != inputs[0].type() || op_case.op == "check_finite" ||
        op_case.op == "custom_gradient")
      continue;
    INFO(op_case.op);
    const Variable zeros = fed.feed(Tensor::zeros({count}));
    for (const Variable& gradient : gg::gradients(output, inputs, zeros))
      fed.check(gradient, Tensor::zeros({count}));
    ++checked;
  }
  CHECK(checked > 60);
}
