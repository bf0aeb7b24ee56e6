// The gradient checker: errors that it must detect, and valid cases that it must accept.

#include "../support.h"

using gg::ErrorCode;

TEST_CASE("the gradient checker works in f64 and finds a wrong gradient") {
  Graph graph;
  const Variable w = graph.parameter("w", f32({0, 1000}));
  CHECK(gg::check_gradients(gg::square(w), {w}).passed);
  const gg::GradientCheck check = gg::check_gradients(w * gg::stop_gradient(w), {w});
  CHECK_FALSE(check.passed);
  CHECK(check.variable == "w");
  CHECK(check.element == 1);
  check_close(f64({check.analytic, check.numeric}), f64({1000, 2000}));
}

TEST_CASE(
    "the gradient checker repeats random draws and does not advance the graph's draw counter") {
  Graph graph;
  const Variable w = graph.parameter("w", f32({1, 2, 3}));
  const Variable y = gg::dropout(gg::sin(w * gg::random_normal(w)), 0.25);
  CHECK(gg::check_gradients(y, {w}, {}, {.mode = gg::Mode::training}).passed);
  CHECK_FALSE(gg::check_gradients(w * gg::stop_gradient(y), {w}).passed);
  CHECK(graph["random/draws"].value().item<int>() == 0);
}

TEST_CASE("the gradient checker checks each variable and rejects an empty list") {
  FedGraph fed;
  const Variable x = fed.feed(f32({1, 2}));
  const Variable w = fed.graph.parameter("w", f32({3, 4}));
  CHECK(gg::check_gradients(x * gg::sin(w), {x, w}, fed.feeds).passed);
  for (const Variable& wrong : {x, w}) {
    const gg::GradientCheck check =
        gg::check_gradients(x * w + gg::stop_gradient(wrong), {x, w}, fed.feeds);
    CHECK((!check.passed && check.variable == wrong.name()));
  }
  check_error(ErrorCode::invalid_argument, {"at least one"}, [&] { gg::check_gradients(w, {}); });
  check_error(ErrorCode::invalid_argument, {"at least one"},
              [&] { gg::check_gradients(w, {w}, {}, {.most_elements = 0}); });
}

TEST_CASE(
    "the gradient checker shortens its step near a non-differentiable point, but fails at one") {
  const auto passes = [](double point, double wrong_slope) {
    Graph graph;
    const Variable w = graph.parameter("w", f64({point}));
    return gg::check_gradients(gg::relu(w) + wrong_slope * gg::stop_gradient(w), {w}).passed;
  };
  for (const double point : {5e-7, -5e-8}) {
    CHECK(passes(point, 0));
    CHECK_FALSE(passes(point, 1e-3));
  }
  CHECK_FALSE(passes(0, 0));
}
