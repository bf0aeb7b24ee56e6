// The checks that run on every op test case.

#include <set>

#include "op_cases/op_cases.h"
#include "op_cases/op_graph.h"

namespace {

constexpr Tolerance f64_tolerance{.relative = 1e-12, .absolute = 1e-14};
constexpr Tolerance f32_tolerance{.relative = 1e-5, .fraction_of_max = 1e-6};

void for_each_op_case(const std::function<void(const OpTestCase&)>& check) {
  for (const OpTestCase& op_case : get_all_op_cases()) {
    INFO(op_case.op << ", expected to give " << to_string(op_case.expected));
    CHECK_NOTHROW(check(op_case));
  }
}

void check_all_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                     Tolerance tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) check_close(actual[i], expected[i], tolerance);
}

/// Shapes must be as inferred, and the two plans agree.
void check_extreme(const OpTestCase& op_case, Tensor (*change)(const Tensor&)) {
  std::vector<Tensor> inputs = op_case.inputs;
  for (std::size_t i = 0; i < op_case.extremes.batched; ++i) inputs[i] = change(inputs[i]);
  OpGraph op_graph(op_case, inputs);
  const Variables results = op_graph.results();
  const std::vector<Tensor> values = op_graph.run();
  for (std::size_t i = 0; i < results.size(); ++i)
    CHECK(compatible(values[i].shape(), results[i].shape()));
  for (std::size_t i = 1; i < values.size(); ++i)
    CHECK(values[i].shape() == op_graph.floats[i - 1].shape());
  check_all_close(values, op_graph.run(false), f64_tolerance);
}

}  // namespace

TEST_CASE("every registered op has a test case that builds it") {
  std::set<std::string> covered;
  for_each_op_case([&](const OpTestCase& op_case) {
    for (const Variable& variable : OpGraph(op_case, op_case.inputs).graph.variables()) {
      if (const std::optional<gg::Node> node = variable.producer();
          node && node->function->name == op_case.op)
        covered.insert(op_case.op);
    }
  });
  for (const gg::DifferentialFunction* function : gg::op_registry().functions()) {
    INFO(function->name);
    CHECK(covered.contains(function->name));
  }
}

TEST_CASE("ops give their expected values") {
  for_each_instruction_set([] {
    for_each_op_case([](const OpTestCase& op_case) {
      for (const Dims dims : {Dims::known, Dims::unknown}) {
        const OpGraph op_graph(op_case, op_case.inputs, DType::f64, dims);
        CHECK(compatible(op_graph.output.shape(), op_case.expected.shape()));
        CHECK(gg::eval(op_graph.output, op_graph.feeds).dtype() == op_graph.output.dtype());
        check_value(op_graph.output, op_case.expected, op_graph.feeds, f64_tolerance);
      }
    });
  });
}

TEST_CASE("gradients of ops match finite differences to second order") {
  for_each_op_case([](const OpTestCase& op_case) {
    for (const Dims dims : {Dims::known, Dims::unknown}) {
      OpGraph op_graph(op_case, op_case.inputs, DType::f64, dims);
      if (!op_graph.is_differentiable()) return;
      const Variable loss = op_graph.build_scalar_objective(op_graph.output, 1);
      Variables objectives{loss};
      for (const Variable& gradient : gg::gradients(loss, op_graph.floats))
        objectives.push_back(op_graph.build_scalar_objective(gg::tanh(gradient * 0.01), 2));
      for (const Variable& objective : objectives) {
        // One at a time, since a rule may build other ops when only some gradients are requested.
        for (const Variable& input : op_graph.floats) {
          const gg::GradientCheck check = gg::check_gradients(
              objective, {input}, op_graph.feeds, {.step = 1e-7, .absolute_tolerance = 2e-8});
          INFO(to_string(check));
          CHECK(check.passed);
        }
      }
    }
  });
}

TEST_CASE("ops and their gradients agree between f32 and f64, and with optimisation off") {
  for_each_op_case([](const OpTestCase& op_case) {
    const std::vector<Tensor> exact = OpGraph(op_case, op_case.inputs).run(false);
    check_all_close(OpGraph(op_case, op_case.inputs).run(), exact,
                    {.relative = 1e-11, .fraction_of_max = 1e-13});
    check_close(OpGraph(op_case, op_case.inputs, DType::f32).run()[0], exact[0], f32_tolerance);
    // The sine in the objective turns the rounding of a large output into an absolute error.
    double largest = 1;
    for (const double value : exact[0].to_vector<double>())
      largest = std::max(largest, std::abs(value));
    check_all_close(OpGraph(op_case, op_case.inputs, DType::f32).run(), exact,
                    {.relative = 1e-5, .absolute = 1e-7, .fraction_of_max = 1e-6 * largest});
  });
}

TEST_CASE("ops take narrow floats") {
  for_each_op_case([](const OpTestCase& op_case) {
    for (const DType dtype : {DType::f16, DType::bf16}) {
      std::vector<Tensor> rounded = op_case.inputs;
      for (Tensor& input : rounded)
        input = is_floating(input.dtype()) ? input.cast(dtype).cast(DType::f64) : input;
      OpGraph narrow(op_case, rounded, dtype);
      const std::vector<Tensor> values = narrow.run();
      CHECK(values[0].dtype() == narrow.output.dtype());
      check_close(values[0], OpGraph(op_case, rounded).run()[0],
                  {.relative = 2e-2, .fraction_of_max = 1e-3});
    }
  });
}

TEST_CASE("ops and their gradients survive saving and loading") {
  for_each_op_case([](const OpTestCase& op_case) {
    OpGraph op_graph(op_case, op_case.inputs, DType::f64, Dims::unknown);
    op_graph.graph.set_outputs(op_graph.results());
    const std::vector<Tensor> expected =
        gg::Executor(op_graph.graph).run(op_graph.graph.outputs(), op_graph.feeds);
    for (const gg::FileFormat format : {gg::FileFormat::binary, gg::FileFormat::text}) {
      const Graph loaded = save_and_load(op_graph.graph, format);
      gg::Feeds feeds;
      for (const auto& [placeholder, value] : op_graph.feeds)
        feeds.push_back({loaded[placeholder.name()], value});
      check_all_close(gg::Executor(loaded).run(loaded.outputs(), feeds), expected, {.relative = 0});
    }
  });
}

TEST_CASE("ops and their gradients take empty and rank-0 inputs") {
  for_each_op_case([](const OpTestCase& op_case) {
    check_extreme(op_case, [](const Tensor& input) { return input.rows(0, 0); });
    if (op_case.extremes.scalars)
      check_extreme(op_case, [](const Tensor& input) {
        return input.reshaped({input.element_count()}).rows(0, 1).reshaped({});
      });
  });
}
