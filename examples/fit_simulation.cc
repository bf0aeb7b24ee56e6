// Finds the air drag that makes a simulated ball land where a real one did. The simulation runs
// until the ball meets the ground, so its length depends on the parameter that is being fitted.

#include <gradgraph/gradgraph.h>

#include <cmath>
#include <cstdio>

namespace gg = gradgraph;

namespace {

/// How far a ball flies that leaves the ground at 20 m/s along both axes.
gg::Variable simulate_flight_distance(const gg::Variable& drag) {
  constexpr double seconds = 0.002;
  gg::Graph graph = drag.graph();
  const gg::Variable gravity = graph.constant(gg::Tensor::from({0.0, -9.81}));
  const auto is_above_ground = [](const gg::Variables& ball) {
    return gg::select(ball[0], 0, 1) >= 0;
  };
  const auto advance = [&](const gg::Variables& ball) {
    const gg::Variable velocity =
        ball[1] + seconds * (gravity - drag * gg::norm(ball[1]) * ball[1]);
    return gg::Variables{ball[0] + seconds * velocity, velocity};
  };
  const gg::Variables ball =
      gg::while_loop(is_above_ground, advance, {gg::zeros_like(gravity), gg::full(gravity, 20)});
  // Going back to the very point of impact makes the result continuous.
  const gg::Variables position = gg::unstack(ball[0]);
  const gg::Variables velocity = gg::unstack(ball[1]);
  return position[0] - position[1] * velocity[0] / velocity[1];
}

}  // namespace

int main() try {
  constexpr double true_drag = 0.02;
  gg::Graph graph;
  const auto measured =
      gg::eval(simulate_flight_distance(graph.constant(gg::Tensor::scalar(true_drag))))
          .item<double>();

  // Newton's method.
  const gg::Variable drag = graph.parameter("drag", gg::Tensor::scalar(0.0));
  const gg::Variable distance_error = simulate_flight_distance(drag) - measured;
  const gg::Variable improved =
      gg::assign(drag, drag - distance_error / gg::gradients(distance_error, {drag})[0]);
  const gg::Executor executor(graph);
  for (int step = 0; step < 7; ++step) {
    const std::vector<gg::Tensor> values = executor.run({distance_error, improved});
    std::printf("missed by %10.6f m, so the drag is %.8f\n", values[0].item<double>(),
                values[1].item<double>());
  }
  return std::abs(drag.value().item<double>() - true_drag) < 1e-8 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
