// L-BFGS, and the objective that it and outside optimizers work on.
#include "../support.h"

using gg::ErrorCode;

namespace {

Variable rosenbrock(Graph graph, std::int64_t size, DType dtype) {
  const Variable x = graph.parameter("x", Tensor::full({size}, -1.2, dtype));
  const Variable head = gg::slice(x, {.stop = -1});
  return gg::sum(100 * gg::square(gg::slice(x, {.start = 1}) - head * head) + gg::square(1 - head));
}

}  // namespace

TEST_CASE("L-BFGS finds the minimum of Rosenbrock's function") {
  for (const DType dtype : {DType::f64, DType::f32}) {
    for (const std::int64_t size : {2, 30}) {
      const Graph graph;
      const gg::LbfgsResult result = gg::minimize(rosenbrock(graph, size, dtype));
      INFO(to_string(result));
      CHECK(result.converged());
      CHECK(result.evaluations < 400);  // Gradient descent takes tens of thousands.
      check_close(graph["x"].value(), Tensor::ones({size}),
                  {.relative = dtype == DType::f64 ? 1e-7 : 1e-4});
    }
  }
  const Variable loss = rosenbrock(Graph(), 2, DType::f64);
  const gg::LbfgsResult truncated = gg::minimize(loss, {}, {.most_iterations = 3});
  CHECK(truncated.stop == gg::LbfgsStop::iteration_limit);
  CHECK(truncated.iterations == 3);
  CHECK(truncated.loss == gg::eval(loss).item<double>());
}

TEST_CASE("L-BFGS recognizes a minimum whose gradient is only rounding error") {
  const Graph graph;
  const gg::FlatObjective objective(rosenbrock(graph, 30, DType::f32));
  for (int start = 0; start < 500; ++start) {
    graph["x"].set_value(Tensor::full({30}, -1.2 + 0.0004 * start, DType::f32));
    const gg::LbfgsResult result = gg::minimize(objective);
    INFO(start << ": " << to_string(result));
    CHECK(result.converged());
  }
}

TEST_CASE("L-BFGS does not report convergence at a kink that blocks steepest descent") {
  for (const DType dtype : {DType::f64, DType::f32}) {
    Graph graph;
    const Variable a = graph.parameter("a", Tensor::ones({1}, dtype));
    const Variable b = graph.parameter("b", Tensor::ones({1}, dtype));
    // The gradient says to raise `a` alone, but the loss falls only if `b` rises too.
    CHECK(gg::minimize(3 * gg::relu(a - b) - a).stop == gg::LbfgsStop::line_search_failed);
  }
}

TEST_CASE("L-BFGS fits data, backs away from NaN, and reports failure") {
  for (const DType dtype : {DType::f64, DType::f32}) {
    // The likeliest normal has the sample's mean and deviation. The first trial makes that
    // negative.
    Graph graph;
    const Variable x = graph.placeholder("x", dtype, {"count"});
    const Variable mean = graph.parameter("mean", f64({0.3}).cast(dtype));
    const Variable deviation = graph.parameter("deviation", f64({0.5}).cast(dtype));
    const Variable loss = gg::mean(gg::log(deviation) + 0.5 * gg::square((x - mean) / deviation));
    const gg::Feeds sample{{x, f64({0.1, 0.3}).cast(dtype)}};
    CHECK(gg::minimize(loss, sample).converged());
    check_value(gg::concat({mean, deviation}), f64({0.2, 0.1}), {}, {.relative = 1e-3});

    deviation.set_value(f64({-1}).cast(dtype));
    check_error(ErrorCode::not_finite, {"at the start"}, [&] { gg::minimize(loss, sample); });
  }
  Graph graph;
  const Variable w = graph.parameter("w", f64({1}));
  const gg::LbfgsResult result = gg::minimize(2 * gg::stop_gradient(w) - w);
  CHECK(result.stop == gg::LbfgsStop::line_search_failed);
  check_close(w.value(), f64({1}));
}

TEST_CASE("a flat objective joins parameters and gradients") {
  Graph graph;
  const Variable a = graph.parameter("a", f32({1, 2}));
  graph.parameter("unused", f32({9}));
  const Variable b = graph.parameter("b", f32({3}));
  const gg::FlatObjective objective(gg::sum(a * b));
  CHECK(objective.values() == Numbers{1, 2, 3});
  Numbers gradient(objective.size());
  CHECK(objective(Numbers{4, 5, 6}, gradient) == 54);
  CHECK(gradient == Numbers{6, 6, 9});
  check_close(b.value(), f64({6}));
  check_error(ErrorCode::shape_mismatch, {"3 elements, not 1"},
              [&] { objective.set_values(Numbers{1}); });
}
