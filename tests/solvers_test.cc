// The ODE, root and least-squares solvers, on problems with closed-form solutions.

#include <numbers>

#include "support.h"

namespace {

using gg::ErrorCode;
using In = const Variable&;

constexpr gg::OdeOptions accurate{.relative_tolerance = 1e-10, .absolute_tolerance = 1e-12};

Numbers run_scalars(const FedGraph& fed, const Variables& fetches) {
  Numbers values;
  for (const Tensor& value : gg::Executor(fed.graph).run(fetches, fed.feeds))
    values.push_back(value.item<double>());
  return values;
}

}  // namespace

TEST_CASE("solve_ode follows an oscillator in both directions, within its tolerance") {
  const Numbers times{1, 1.5, 1.5, 12, -2};
  Numbers expected;
  for (const double time : times)
    expected.insert(expected.end(), {std::cos(time - 1), -std::sin(time - 1)});
  for (const DType dtype : {DType::f32, DType::f64}) {
    FedGraph fed;
    const Variable rotation = fed.feed(f64({0, 1, -1, 0}, {{2, 2}}).cast(dtype));
    const Variable states = gg::solve_ode([&](In, In y) { return gg::matmul(rotation, y); },
                                          fed.feed(f64({1, 0}).cast(dtype)), fed.feed(f64(times)),
                                          dtype == DType::f64 ? accurate : gg::OdeOptions());
    fed.check(states, f64(expected, {{5, 2}}), {.absolute = dtype == DType::f64 ? 1e-9 : 1e-5});
  }
}

TEST_CASE("solve_ode has gradients by the state, the parameters and the times") {
  // y' = -k t y gives y = y0 exp(-k (t^2 - t0^2) / 2).
  FedGraph fed;
  const Variable k = fed.feed(Tensor::scalar(0.7));
  const Variable start = fed.feed(Tensor::scalar(2.0));
  const Variable times = fed.feed(f64({1, 2, 2}));
  const Variable end = gg::select(
      gg::solve_ode([&](In t, In y) { return -k * t * y; }, start, times, accurate), 0, 2);
  const Variables first = gg::gradients(end, {k, start, times});
  const double y = 2 * std::exp(-0.7 * 1.5);
  check_close(fed.eval(first[2]), f64({0.7 * y, 0, -1.4 * y}), {.absolute = 1e-8});
  check_close(f64(run_scalars(fed, {end, first[0], first[1], gg::gradients(first[0], {k})[0]})),
              f64({y, -1.5 * y, y / 2, 2.25 * y}), {.relative = 1e-7});
}

TEST_CASE("a rejected step that leaves the domain does not reach the gradient of solve_ode") {
  // y' = -w sqrt(y) gives y = (1 - w t / 2)^2. Long steps near t = 2 make y negative.
  FedGraph fed;
  const Variable w = fed.feed(f64({1}, {{1, 1}}));
  const Variable states =
      gg::solve_ode([&](In, In y) { return -gg::matmul(gg::sqrt(y), w); }, fed.feed(f64({1})),
                    fed.feed(f64({0, 1.99})), {.relative_tolerance = 1e-4});
  check_close(fed.eval(gg::gradients(states, {w})[0]), f64({-1.99 * 0.005}, {{1, 1}}),
              {.relative = 1e-2});
}

TEST_CASE("solve_ode adapts its steps to each example of a vmap, and reports failures") {
  FedGraph fed;
  const Variable times = fed.feed(f64({0, 2}));
  const auto solve = [&](const Variables& start) {
    return Variables{gg::solve_ode([](In, In y) { return y * y; }, start[0], times, accurate)};
  };
  // y = y0 / (1 - y0 t), which has a pole at t = 1 / y0.
  check_close(fed.eval(gg::vmap(solve, {fed.feed(f64({0, -3, 0.45}))})[0]),
              f64({0, 0, -3, -3.0 / 7, 0.45, 4.5}, {{3, 2}}), {.relative = 1e-8});
  const Variable one = fed.feed(Tensor::scalar(1.0));
  check_error(ErrorCode::not_finite, {"step size"}, [&] { fed.eval(solve({one})[0]); });
  const gg::OdeFunction stiff = [](In, In y) { return -1e6 * y; };
  check_error(ErrorCode::not_finite, {"max_steps (50)"},
              [&] { fed.eval(gg::solve_ode(stiff, one, times, {.max_steps = 50})); });
  check_error(ErrorCode::shape_mismatch, {"the derivative must be f64[]"},
              [&] { gg::solve_ode([&](In, In) { return 2 * times; }, one, times); });
  check_error(ErrorCode::invalid_argument, {"relative_tolerance -1"},
              [&] { gg::solve_ode(stiff, one, times, {.relative_tolerance = -1}); });
}

TEST_CASE("find_root has exact derivatives of higher orders") {
  FedGraph fed;
  const Variable a = fed.feed(Tensor::scalar(4.0));
  const Variable doubled = 2 * a;
  // The root is the cube root of a, with the residual reading two variables that depend on it.
  Variables derivatives{gg::find_root([&](In x) { return gg::cube(x) + a - doubled; }, a)};
  Numbers expected{std::cbrt(4)};
  for (int order = 0; order < 3; ++order) {
    derivatives.push_back(gg::gradients(derivatives.back(), {a})[0]);
    expected.push_back(expected.back() * (1.0 / 3 - order) / 4);
  }
  check_close(f64(run_scalars(fed, derivatives)), f64(expected), {.relative = 1e-13});
}

TEST_CASE("find_root solves systems and mapped problems, and reports failures") {
  FedGraph fed;
  const Variable target = fed.feed(f64({5, 6}));
  // The sum and the product of (3, 2).
  const Variable pair = gg::find_root(
      [&](In x) { return gg::stack({gg::sum(x), gg::prod(x)}) - target; }, fed.feed(f64({9, 0})));
  fed.check(pair, f64({3, 2}), {.relative = 1e-14});
  fed.check(gg::jacobian(pair, target), f64({3, -1, -2, 1}, {{2, 2}}), {.relative = 1e-13});

  // Without a line search, Newton's method diverges on atan from this far away.
  const Variable angles = fed.feed(f32({0, 1, -0.5}));
  const auto invert = [](const Variables& angle) {
    return Variables{
        gg::find_root([&](In x) { return gg::atan(x) - angle[0]; }, 20 * gg::ones_like(angle[0]))};
  };
  const Variable tangents = gg::vmap(invert, {angles})[0];
  fed.check(tangents, f64({0, std::tan(1), std::tan(-0.5)}), {.absolute = 1e-7});
  fed.check(gg::gradients(tangents, {angles})[0],
            f64({1, std::pow(std::cos(1), -2), std::pow(std::cos(0.5), -2)}));

  const Variable guess = fed.feed(Tensor::scalar(0.3));
  check_error(ErrorCode::not_finite, {"max_iterations (5)"}, [&] {
    fed.eval(gg::find_root([](In x) { return x * x + 1; }, guess, {.max_iterations = 5}));
  });
}

TEST_CASE("minimize_least_squares gives the estimates and standard errors of a regression") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    Graph graph;
    const Variable x = graph.placeholder("x", dtype, {"rows"});
    const Variable intercept = graph.parameter("intercept", Tensor::zeros({}, dtype));
    const Variable log_slope = graph.parameter("log_slope", Tensor::zeros({1}, dtype));
    const Variable y = graph.constant(f64({1, 2, 6, 7}).cast(dtype));
    const gg::LeastSquaresResult result = gg::minimize_least_squares(
        intercept + gg::exp(log_slope) * x - y, {{x, f64({0, 1, 2, 3}).cast(dtype)}});
    INFO(result);
    CHECK(result.converged());
    // The line is 0.7 + 2.2 x, the loss 1.8, and the sum of squared deviations of x is 5.
    const Tolerance tolerance{.relative = dtype == DType::f32 ? 1e-5 : 1e-10};
    check_close(intercept.value(), Tensor::scalar(0.7), tolerance);
    check_close(log_slope.value(), f64({std::log(2.2)}), tolerance);
    const double cross_term = -0.9 * 1.5 / 5 / 2.2;
    check_close(result.covariance,
                f64({0.9 * 0.7, cross_term, cross_term, 0.9 / 5 / (2.2 * 2.2)}, {{2, 2}}),
                tolerance);
    check_close(result.standard_errors[1], f64({std::sqrt(0.18) / 2.2}), tolerance);
  }
}

TEST_CASE("minimize_least_squares respects bounds") {
  Graph graph;
  const Variable p = graph.parameter("p", f64({-1.2, 1}));
  const Variables v = gg::unstack(p);
  const Variable rosenbrock = gg::stack({10 * (v[1] - gg::square(v[0])), 1 - v[0]});
  CHECK(gg::minimize_least_squares(rosenbrock, {}, {.bounds = {{p, -2.0, f64({0.5, inf})}}})
            .converged());
  check_close(p.value(), f64({0.5, 0.25}), {.relative = 1e-8});
  check_error(ErrorCode::invalid_argument, {"element 1", "outside its bounds"}, [&] {
    gg::minimize_least_squares(rosenbrock, {}, {.bounds = {{.parameter = p, .lower = 0.3}}});
  });
  CHECK(gg::minimize_least_squares(rosenbrock, {}, {.max_iterations = 1}).stop ==
        gg::LeastSquaresStop::iteration_limit);
  CHECK(gg::minimize_least_squares(rosenbrock).converged());
  check_close(p.value(), f64({1, 1}), {.relative = 1e-12});
}

TEST_CASE("a robust loss makes minimize_least_squares end where that loss is stationary") {
  const Numbers data{-1, 0, 0.5, 1, 100};
  const auto compute_influence = [](gg::ResidualLoss loss, double r) {
    if (loss == gg::ResidualLoss::huber) return std::clamp(r, -2.0, 2.0);
    return r / std::pow(1 + r * r / 4, loss == gg::ResidualLoss::cauchy ? 1 : 0.5);
  };
  for (const gg::ResidualLoss loss :
       {gg::ResidualLoss::huber, gg::ResidualLoss::soft_l1, gg::ResidualLoss::cauchy}) {
    Graph graph;
    const Variable center = graph.parameter("center", Tensor::scalar(10.0));
    CHECK(gg::minimize_least_squares(center - graph.constant(f64(data)), {},
                                     {.loss = loss, .loss_scale = 2})
              .converged());
    double total = 0;
    for (const double value : data)
      total += compute_influence(loss, center.value().item<double>() - value);
    CHECK(std::abs(total) < 1e-5);
    CHECK(std::abs(center.value().item<double>()) < 1);
  }
}

TEST_CASE("minimize_least_squares handles redundant parameters, domains and kinks") {
  Graph graph;
  const Variable p = graph.parameter("p", f64({1, 2, 50}));
  const Variables v = gg::unstack(p);
  // Only the product of the first two matters, and a full step makes the third negative.
  const Variable residuals =
      gg::stack({v[0] * v[1] - 5, v[0] * v[1] - 7, gg::log(v[2]) + 1, gg::log(v[2]) + 3});
  const gg::LeastSquaresResult result = gg::minimize_least_squares(residuals);
  CHECK(result.converged());
  check_close(gg::eval(residuals), f64({1, -1, -1, 1}));
  check_close(result.standard_errors[0], f64({inf, inf, std::numbers::sqrt2 * std::exp(-2)}));

  CHECK(gg::minimize_least_squares(gg::abs(v[0] - 0.3) + 1).loss < 1.001);
  p.set_value(f64({1, 1, -1}));
  check_error(ErrorCode::not_finite, {"at the start"},
              [&] { gg::minimize_least_squares(residuals); });
}
