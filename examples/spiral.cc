// Tells three spiral arms apart: builds a graph, prints a gradient, trains, saves, reloads,
// predicts.

#include <gradgraph/gradgraph.h>

#include <cmath>
#include <iostream>
#include <numbers>
#include <random>

namespace gg = gradgraph;

namespace {

constexpr int arms = 3;

struct Points {
  gg::Tensor positions;
  gg::Tensor arm_numbers;
};

Points draw_points(int count, std::mt19937& engine) {
  std::uniform_real_distribution<float> along(0.1F, 1);
  std::normal_distribution<float> jitter(0, 0.2F);
  std::vector<float> positions;
  std::vector<std::int64_t> arm_numbers;
  for (int i = 0; i < count; ++i) {
    const float radius = along(engine);
    const float angle = 6 * radius +
                        2 * std::numbers::pi_v<float> * static_cast<float>(i % arms) / arms +
                        jitter(engine);
    positions.insert(positions.end(), {radius * std::cos(angle), radius * std::sin(angle)});
    arm_numbers.push_back(i % arms);
  }
  return {gg::Tensor::from(positions, {count, 2}), gg::Tensor::from(arm_numbers)};
}

}  // namespace

int main() try {
  gg::Graph graph;
  std::mt19937 engine(graph.seed());
  const Points train = draw_points(3000, engine);
  const Points test = draw_points(600, engine);

  const gg::Variable x = graph.placeholder("x", gg::DType::f32, {"batch", 2});
  const gg::Variable y = graph.placeholder("y", gg::DType::i64, {"batch"});
  const gg::Variable first = gg::relu(gg::layers::dense("first", x, 64));
  const gg::Variable second = gg::relu(gg::layers::dense("second", first, 64));
  const gg::Variable logits = gg::layers::dense("head", second, arms);
  const gg::Variable loss = gg::softmax_cross_entropy(logits, y);
  gg::softmax(logits).named("arm");

  const gg::Feeds data{{x, train.positions}, {y, train.arm_numbers}};
  const gg::Variable gradient = gg::gradients(loss, {graph["head/bias"]})[0];
  std::cout << "gradient of head/bias: " << to_string(gg::eval(gradient, data)) << '\n';

  gg::Trainer trainer(loss, gg::Adam{.learning_rate = 3e-3});
  trainer.fit(data, {.epochs = 20, .batch_size = 64});

  gg::save(graph, "spiral.gg");
  const gg::Graph loaded = gg::load("spiral.gg");
  const gg::Tensor predicted = gg::predict(loaded["arm"], {{loaded["x"], test.positions}});
  const double accuracy = gg::metrics::classification(predicted, test.arm_numbers).accuracy;
  std::cout << "accuracy of spiral.gg on new points: " << 100 * accuracy << "%\n";
  return accuracy > 0.97 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
