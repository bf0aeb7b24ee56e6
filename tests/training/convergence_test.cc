// `minimize` reports convergence at a minimum, and nowhere else.

#include "../support.h"

namespace {

/// The squared error of slope * year + intercept against 0.5 * year - 990, for 1990 to 2019.
Variable build_line_loss(Graph graph, DType dtype) {
  const Variable years = gg::arange(graph.constant(Tensor::full({}, 1990, dtype)), 2020);
  // Symmetric about the middle year and with mean 0, so it does not move the fit.
  const Variable squares = gg::square(years - 2004.5);
  const Variable targets = 0.5 * years - 990 + 0.01 * (squares - gg::mean(squares));
  return gg::mean_squared_error(graph.parameter("slope", Tensor::zeros({}, dtype)) * years +
                                    graph.parameter("intercept", Tensor::zeros({}, dtype)),
                                targets);
}

}  // namespace

TEST_CASE("minimize fits a badly scaled line, alone and among many other parameters") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const std::int64_t other_count : {0, 500}) {
      Graph graph;
      const Variable others = graph.parameter("others", Tensor::zeros({other_count}, dtype));
      const gg::LbfgsResult result =
          gg::minimize(build_line_loss(graph, dtype) + gg::squared_norm(others - 1));
      INFO(dtype << ", " << other_count << ": " << to_string(result));
      CHECK(result.converged());
      check_value(gg::stack({graph["slope"], graph["intercept"]}), f64({0.5, -990}), {},
                  {.relative = 1e-4});
    }
  }
}

TEST_CASE("minimize does not depend on the units of the loss or the parameters") {
  for (const double loss_scale : {1e-15, 1.0, 1e15}) {
    Graph graph;
    const Variable amplitude = graph.parameter("amplitude", f64({500}));
    const Variable rate = graph.parameter("rate", f64({1e-4}));
    const Variable x = graph.constant(f64({80, 140, 240, 330, 430, 540, 690, 760}));
    const Variable residuals = amplitude * gg::expm1(-rate * x) - 240 * gg::expm1(-5.5e-4 * x);
    const gg::LbfgsResult result = gg::minimize(loss_scale * gg::squared_norm(residuals));
    INFO(loss_scale << ": " << to_string(result));
    CHECK(result.converged());
    check_value(gg::concat({amplitude, rate}), f64({240, 5.5e-4}));
  }
}

TEST_CASE("minimize leaves a saddle point") {
  for (const std::int64_t size : {1, 200}) {
    Graph graph;
    const Variable a = graph.parameter("a", Tensor::zeros({size}, DType::f64));
    const Variable b = graph.parameter("b", Tensor::zeros({size}, DType::f64));
    const gg::LbfgsResult result = gg::minimize(gg::squared_norm(a * b - 2));
    INFO(size << ": " << to_string(result));
    CHECK(result.converged());
    check_value(a * b, Tensor::full({size}, 2));
  }
}

TEST_CASE("minimize converges at degenerate minima") {
  const auto check_converges = [](const Numbers& start, double minimum,
                                  const std::function<Variable(const Variable&)>& build) {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const gg::LbfgsResult result =
          gg::minimize(build(Graph().parameter("w", f64(start).cast(dtype))));
      INFO(dtype << " " << f64(start) << ": " << to_string(result));
      CHECK(result.converged());
      CHECK(std::abs(result.loss - minimum) < 1e-6);
    }
  };
  check_converges({0}, 0, [](const Variable& w) { return gg::squared_norm(w); });
  check_converges({1, -2}, 0, [](const Variable& w) { return gg::squared_norm(gg::square(w)); });
  check_converges({-3}, 0, [](const Variable& w) { return gg::squared_norm(gg::relu(1 - w)); });
  check_converges({3, 1}, 1, [](const Variable& w) { return gg::square(gg::prod(w) - 2) + 1; });
  check_converges({7}, 0, [](const Variable& w) { return gg::sum(w * w - 6.2 * w + 9.61); });
  // A softmax does not change if all logits shift. The minimum is the entropy.
  for (const std::size_t size : {3, 300}) {
    check_converges(make_random_tensor({size}, 1).to_vector<double>(), std::log(size),
                    [](const Variable& w) { return -gg::mean(gg::log_softmax(w)); });
  }
}

TEST_CASE("minimize does not converge on an asymptote, or at a kink away from the minimum") {
  CHECK_FALSE(gg::minimize(1 + gg::exp(-Graph().parameter("w", f64({0})))).converged());
  CHECK_FALSE(gg::minimize(1 + 1 / Graph().parameter("w", f64({1e6}))).converged());

  Graph graph;
  const Variable a = graph.parameter("a", f64({0.3}));
  const Variable b = graph.parameter("b", f64({-0.2}));
  const gg::LbfgsResult result = gg::minimize(100 * gg::abs(a - b) + 0.01 * gg::square(a + b - 50));
  INFO(to_string(result));
  CHECK((!result.converged() || result.loss < 1e-6));
}

TEST_CASE("minimize backs away from values that an op rejects") {
  Graph graph;
  const Variable variance = graph.parameter("variance", f64({0.5}, {{1, 1}}));
  // log(v) + 0.001 / v, whose minimum lies close to the indefinite values.
  const Variable root = gg::cholesky(variance);
  const Variable loss = gg::sum(2 * gg::log(root) + 0.001 / gg::square(root));
  CHECK(gg::minimize(loss).converged());
  check_close(variance.value(), f64({0.001}, {{1, 1}}));

  variance.set_value(f64({-1}, {{1, 1}}));
  check_error(gg::ErrorCode::invalid_argument, {"positive definite"}, [&] { gg::minimize(loss); });
}

TEST_CASE("minimize works with an op that has only an f32 kernel and a first derivative") {
  const auto make_op = [](const std::string& name, float (*function)(float)) {
    return gg::DifferentialFunction{
        .name = name,
        .infer = [](const gg::Node& node) { return gg::TensorTypes{node.inputs[0].type()}; },
        .kernel =
            [=](const gg::KernelCall& call) {
              std::ranges::transform(call.input<float>(0), call.output<float>().begin(), function);
            }};
  };
  const gg::DifferentialFunction sinh = make_op("f32_sinh", [](float x) { return std::sinh(x); });
  gg::DifferentialFunction cosh = make_op("f32_cosh", [](float x) { return std::cosh(x); });
  cosh.do_diff = [&](const gg::DiffContext& context) {
    return Variables{context.upstream() * gg::add_node(sinh, context.inputs)[0]};
  };
  const Variable w = Graph().parameter("w", f32({0, 5}));
  CHECK(gg::minimize(gg::sum(gg::add_node(cosh, {w - 2})[0])).converged());
  check_close(w.value(), f64({2, 2}), {.relative = 1e-3});
}
