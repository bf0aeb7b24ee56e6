// The derivatives built on reverse mode, and custom gradients.
#include "support.h"

namespace {

using gg::ErrorCode;
constexpr Tolerance tight{.relative = 1e-11};

TEST_CASE("jvp, Jacobians and Hessians have their analytic values") {
  FedGraph fed;
  const Variable zero = fed.feed(Tensor::scalar<double>(0));
  fed.check(gg::jvp(gg::exp(zero), {zero}, {gg::ones_like(zero)}), Tensor::scalar<double>(1));

  const Variable x = fed.feed(f64({2, 3}));
  const Variables v = gg::unstack(gg::reshape(x, {2}));
  const Variable y = gg::stack({v[0] * v[1], gg::square(v[0]), gg::sin(v[1])});
  for (const gg::Sweep sweep : {gg::Sweep::automatic, gg::Sweep::forward, gg::Sweep::reverse})
    fed.check(gg::jacobian(y, x, sweep), f64({3, 2, 4, 0, 0, std::cos(3)}, {{3, 2}}), tight);
  const Variable direction = fed.feed(f64({1, -2}));
  fed.check(gg::jvp(y, {x}, {direction}), f64({-1, 4, -2 * std::cos(3)}), tight);
  fed.check(gg::hessian(y, x), f64({2, 1, 1, -std::sin(3)}, {{2, 2}}), tight);
  fed.check(gg::hessian_vector_product(y, {x}, {direction})[0], f64({0, 1 + 2 * std::sin(3)}),
            tight);
  fed.check(gg::gradients(gg::trace(gg::hessian(y, x)), {x})[0], f64({0, -std::cos(3)}), tight);
  fed.check(gg::jacobian(direction, x), f64({0, 0, 0, 0}, {{2, 2}}));
  // A tangent that depends on the input is held constant.
  fed.check(gg::hessian_vector_product(gg::cube(x), {x}, {x})[0], f64({24, 54}), tight);

  const Variable logits = fed.feed(f64({0, std::log(3)}));
  fed.check(gg::hessian(gg::softmax_cross_entropy(logits, fed.feed(Tensor::scalar(0))), logits),
            f64({0.1875, -0.1875, -0.1875, 0.1875}, {{2, 2}}), tight);
  check_error(ErrorCode::shape_mismatch, {"tangent 0"}, [&] { gg::jvp(y, {x}, {zero}); });
}

TEST_CASE("a joint Hessian has the cross terms of its variables") {
  Graph graph;
  const Variable a = graph.placeholder("a", DType::f64, {"n", 1});
  const Variable b = graph.parameter("b", Tensor::scalar(3.0));
  const Variable unused = graph.parameter("unused", f64({1}));
  const gg::Feeds feeds{{a, f64({1, 2}, {{2, 1}})}};
  const Variable y = gg::square(a) * gg::cube(b);
  const Variable hessian = gg::joint_hessian(y, {a, b, unused});
  // The terms are 2 b^3, 6 a b^2 and 6 b sum(a^2).
  check_value(hessian, f64({54, 0, 54, 0, 0, 54, 108, 0, 54, 108, 90, 0, 0, 0, 0, 0}, {{4, 4}}),
              feeds);
  check_value(gg::gradients(gg::trace(hessian), {b})[0], Tensor::scalar(12 * 9 + 6 * 5.0), feeds);
  check_error(ErrorCode::invalid_argument, {"at least one"}, [&] { gg::joint_hessian(y, {}); });
  check_error(ErrorCode::dtype_mismatch, {"one dtype"},
              [&] { gg::joint_hessian(y, {b, graph.parameter("narrow", f32({1}))}); });
}

TEST_CASE("per-example gradients are those of each example alone") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {"batch", 2});
  const Variable y = graph.placeholder("y", DType::f64, {"batch"});
  const Variable w = graph.parameter("w", f64({1, -1}));
  const Variable loss = gg::mean_squared_error(gg::matmul(x, 2 * w), y);
  // 2 * error * 2x, with the errors -3 and 4.
  const gg::Feeds feeds{{x, f64({1, 2, 5, 3}, {{2, 2}})}, {y, f64({1, 0})}};
  check_value(gg::per_example_gradients(loss, {w}, {x, y})[0], f64({-12, -24, 80, 48}, {{2, 2}}),
              feeds, tight);
  check_error(ErrorCode::invalid_argument, {"first size"},
              [&] { gg::per_example_gradients(loss, {w}, {w}); });

  const Variable vector_parameter = graph.parameter("wide", Tensor::ones({64}, DType::f64));
  const Variable masks = gg::per_example_gradients(
      gg::dropout(gg::expand_dims(y, 1) * vector_parameter, 0.5), {vector_parameter}, {y})[0];
  const Tensor mask_values = gg::eval(masks, {{y, f64({1, 1})}}, {.mode = gg::Mode::training});
  CHECK(mask_values.rows(0, 1).to_vector<double>() != mask_values.rows(1, 2).to_vector<double>());
}

TEST_CASE("a custom gradient replaces an expression's own, and is saved") {
  Graph graph;
  const Variable x = graph.parameter("x", f64({0.25, 2.75}));
  gg::custom_gradient(gg::round(x), {x}, [&](const Variable& upstream) {
    return Variables{upstream * x};
  }).named("y");
  const Graph loaded = save_and_load(graph);
  const Variable slope = gg::gradients(3 * loaded["y"], {loaded["x"]})[0];
  check_value(loaded["y"], f64({0, 3}));
  check_value(slope, f64({0.75, 8.25}));
  check_value(gg::gradients(slope, {loaded["x"]})[0], f64({3, 3}));
  check_error(ErrorCode::invalid_argument, {"0 gradients for 1"},
              [&] { gg::custom_gradient(x, {x}, [](const Variable&) { return Variables(); }); });
}

}  // namespace

TEST_CASE("a second derivative through a custom gradient is exact or an error") {
  Graph graph;
  const Variable x = graph.parameter("x", Tensor::scalar(0.7));
  Variable solution = x;
  for (int i = 0; i < 40; ++i) solution = gg::tanh(solution / 2 + x);
  // For z = tanh(z / 2 + x) and s = 1 - z^2: z' = s / (1 - s / 2) and z'' = -2 z z' / (1 - s /
  // 2)^2.
  const auto z = gg::eval(solution).item<double>();
  const double denominator = 1 - (1 - z * z) / 2;
  const double first = (1 - z * z) / denominator;
  const double second = -2 * z * first / (denominator * denominator);

  const Variable fixed = gg::stop_gradient(solution);
  const Variable next = gg::tanh(fixed / 2 + x);
  const auto differentiate_implicitly = [&](const Variable& value, const Variable& read) {
    const Variable slope = 1 - gg::square(read);
    const auto rule = [&](const Variable& upstream) {
      return Variables{upstream * slope / (1 - slope / 2)};
    };
    return gg::gradients(gg::custom_gradient(value, {x}, rule), {x})[0];
  };
  for (const Variable& value : {solution, fixed, gg::stop_gradient(solution)}) {
    for (const Variable& read : {fixed, next}) {
      const Variable gradient = differentiate_implicitly(value, read);
      check_value(gradient, Tensor::scalar(first), {}, tight);
      check_value(gg::gradients(gradient, {x})[0], Tensor::scalar(second), {}, tight);
    }
  }

  // Here the graph does not show that `fixed` equals the value.
  const Variable gradient = differentiate_implicitly(next, next).named("gradient");
  check_value(gradient, Tensor::scalar(first), {}, tight);
  const Graph loaded = save_and_load(graph);
  check_error(ErrorCode::not_differentiable, {"custom_gradient", "higher derivative"},
              [&] { gg::gradients(loaded["gradient"], {loaded["x"]}); });
}
