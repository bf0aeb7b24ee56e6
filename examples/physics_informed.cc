// A network that learns to solve u'' + u = 0 with u(0) = 0 and u'(0) = 1 from the equation alone.
// The solution is sin(t).

#include <gradgraph/gradgraph.h>

#include <cstdio>

namespace gg = gradgraph;

int main() try {
  constexpr int width = 32;
  constexpr double end = 4;
  gg::Graph graph;
  const gg::Variable w1 = graph.parameter("w1", {1, width}, gg::init::normal());
  const gg::Variable b1 = graph.parameter("b1", {width}, gg::init::uniform(-3, 3));
  const gg::Variable w2 = graph.parameter("w2", {width, 1}, gg::init::normal(0, 0.1));
  // This form meets both initial conditions whatever the weights are.
  const auto solution = [&](const gg::Variable& t) {
    return t + gg::square(t) * gg::matmul(gg::tanh(gg::linear(t - end / 2, w1, b1)), w2) / end;
  };

  // Each step draws new times. Each u depends on one t, so a gradient is a derivative.
  const gg::Variable t = gg::random_uniform({graph, {128, 1}}, 0, end);
  const gg::Variable u = solution(t);
  const gg::Variable velocity = gg::gradients(u, {t})[0];
  const gg::Variable acceleration = gg::gradients(velocity, {t})[0];
  const gg::Variable loss = gg::mean(gg::square(acceleration + u));
  for (const double rate : {1e-2, 1e-3}) {
    gg::Trainer trainer(loss, gg::Adam{.learning_rate = rate});
    for (int step = 0; step < 5000; ++step) trainer.step({});
  }

  const gg::Variable grid =
      gg::reshape(gg::linspace(graph.constant(gg::Tensor::scalar(0.0F)), end, 200), {-1, 1});
  const auto error = gg::eval(gg::max_abs(solution(grid) - gg::sin(grid))).item<double>();
  std::printf("largest error against sin(t): %.5f\n", error);
  return error < 0.01 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
