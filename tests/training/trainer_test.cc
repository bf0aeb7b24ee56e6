// The effects of one training step.

#include "../support.h"

using gg::ErrorCode;

namespace {

/// A loss whose gradient for the parameter "w" is whatever is fed to "g".
Graph make_fed_gradient_graph(double start) {
  Graph graph;
  (graph.parameter("w", f32({start})) * graph.placeholder("g", DType::f32, {1})).named("loss");
  return graph;
}

double apply_gradients(const Graph& graph, const gg::Optimizer& optimizer,
                       const Numbers& gradients) {
  gg::Trainer trainer(graph["loss"], optimizer);
  for (const double gradient : gradients) trainer.step({{graph["g"], f32({gradient})}});
  return graph["w"].value().item<double>();
}

void check_near(double actual, double expected) {
  check_close(Tensor::scalar(actual), Tensor::scalar(expected));
}

std::vector<Numbers> get_parameter_values(const Graph& graph) {
  std::vector<Numbers> values;
  for (const Variable& parameter : graph.parameters())
    values.push_back(parameter.value().to_vector<double>());
  return values;
}

}  // namespace

TEST_CASE("all gradients use the parameter values from before the step") {
  Graph graph;
  const Variable a = graph.parameter("a", f32({2}));
  const Variable b = graph.parameter("b", f32({3}));
  const Variable unused = graph.parameter("unused", f32({5}));
  CHECK(gg::Trainer(0.5 * gg::square(a * b), gg::Sgd{.learning_rate = 0.1}).step() == 18);
  check_value(gg::concat({a, b, unused}), f64({0.2, 1.8, 5}));
}

TEST_CASE("momentum and Adam follow their formulas, also across a save") {
  // Velocities 1, 3.9 and 1.51.
  check_near(
      apply_gradients(make_fed_gradient_graph(1), gg::Momentum{.learning_rate = 0.1}, {1, 3, -2}),
      0.359);
  const gg::Adam adam{.learning_rate = 0.1};
  const Graph graph = make_fed_gradient_graph(1);
  apply_gradients(graph, adam, {1, 3});
  const Graph loaded = save_and_load(graph);
  const double resumed = apply_gradients(loaded, adam, {-2});
  check_near(resumed, 0.782431509);
  CHECK(resumed == apply_gradients(make_fed_gradient_graph(1), adam, {1, 3, -2}));
}

TEST_CASE("a parameter that joins later gets Adam's first step") {
  Graph graph = make_fed_gradient_graph(1);
  apply_gradients(graph, gg::Adam{.learning_rate = 0.1}, Numbers(50, 1));
  const Variable late = graph.parameter("late", f32({1}));
  gg::Trainer(graph["loss"] + 3 * late, gg::Adam{.learning_rate = 0.1})
      .step({{graph["g"], f32({1})}});
  check_near(late.value().item<double>(), 0.9);
  check_close(graph["w"].value(), f64({-4.1}), {.relative = 1e-5});
}

TEST_CASE("only the chosen parameters are trained") {
  Graph graph;
  const Variable a = graph.parameter("a", f32({2}));
  const Variable b = graph.parameter("b", f32({3}).cast(DType::f16));
  gg::Trainer(a * gg::cast(b, DType::f32), gg::Adam{.learning_rate = 0.5}, {.parameters = {b}})
      .step();
  check_close(a.value(), f64({2}));
  check_close(b.value(), f64({2.5}));
}

TEST_CASE("SGD on an embedding touches only the rows that were read") {
  FedGraph fed;
  const Variable table = fed.graph.parameter("table", Tensor::ones({100'000, 2}));
  const Variable loss =
      gg::sum(gg::embedding(table, fed.feed(i64({2, 0, 2}))) * fed.feed(f32({1, 2, 3}, {{3, 1}})));
  gg::Trainer trainer(loss, gg::Sgd{.learning_rate = 0.5});
  trainer.step(fed.feeds);
  check_close(table.value().rows(0, 3), f64({0, 0, 1, 1, -1, -1}, {{3, 2}}));
  CHECK(trainer.plan(fed.feeds).arena_bytes < 4096);
}

TEST_CASE("batch norm tracks its statistics in training and uses them in inference") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 1});
  const gg::BatchNormOptions options{.running_mean = graph.state("mean", f32({0})),
                                     .running_variance = graph.state("variance", f32({1}))};
  const auto normalize = [&, scale = graph.parameter("scale", f32({1})),
                          offset = graph.parameter("offset", f32({0}))](const Variable& in) {
    return gg::batch_norm(in, scale, offset, options);
  };
  const Variable y = normalize(x).named("y");
  const gg::Feeds batch{{x, f32({2, 6}, {{2, 1}})}};
  gg::Trainer(gg::sum(y), gg::Sgd{.learning_rate = 0}).step(batch);
  const Graph loaded = save_and_load(graph);
  check_value(loaded["y"], f64({1.9941031}, {{1, 1}}), {{loaded["x"], f32({3}, {{1, 1}})}});
  check_value(gg::concat({loaded["mean"], loaded["variance"]}), f64({0.4, 1.7}));

  check_error(ErrorCode::invalid_argument, {"update rate", "not 99"},
              [&] { gg::layers::batch_norm("norm", x, {.update_rate = 99}); });
  check_error(gg::ErrorCode::invalid_argument, {"epsilon", "-1"},
              [&] { gg::layers::batch_norm("norm", x, {.epsilon = -1}); });

  // A layer that is used twice is updated twice: 0.4, then 0.76, then 0.684 + 0.8.
  gg::eval(y + normalize(2 * x), batch, {.mode = gg::Mode::training});
  check_close(graph["mean"].value(), f64({1.484}));
  CHECK(
      gg::check_gradients(gg::sin(y * x), {x, graph["scale"]}, batch, {.mode = gg::Mode::training})
          .passed);
}

TEST_CASE("a step that fails changes nothing") {
  for (const std::int64_t batch : {4, 4096}) {
    Graph graph;
    const Variable x = graph.placeholder("x", DType::f32, {batch, 16});
    const Variable labels = graph.placeholder("labels", DType::i64, {batch});
    const Variable root = graph.parameter("root", f32({1}));
    const Variable normalized =
        gg::batch_norm(x, graph.parameter("scale", Tensor::ones({16})),
                       graph.parameter("offset", Tensor::zeros({16})),
                       {.running_mean = graph.state("mean", Tensor::zeros({16})),
                        .running_variance = graph.state("variance", Tensor::ones({16}))});
    const Variable logits =
        gg::matmul(normalized, graph.parameter("w", {16, 3}, gg::init::xavier()));
    gg::Trainer trainer(gg::softmax_cross_entropy(logits, labels) + gg::sqrt(root), gg::Adam{});
    const gg::Feeds good{{x, make_random_tensor({batch, 16}, 1, DType::f32)},
                         {labels, Tensor::ones({batch}, DType::i64)}};
    trainer.step(good);
    root.set_value(f32({0}));
    const std::vector<Numbers> before = get_parameter_values(graph);
    for (const double label : {3, -1}) {
      check_error(
          ErrorCode::out_of_range, {"softmax_cross_entropy", "[0, 3)", "trainer_test.cc"},
          [&] { trainer.step({good[0], {labels, Tensor::full({batch}, label, DType::i64)}}); });
    }
    check_error(ErrorCode::not_finite, {"NaN or infinite"},
                [&] { trainer.step({{x, Tensor::full({batch, 16}, not_a_number)}, good[1]}); });
    check_error(ErrorCode::not_finite, {"gradient of 'root'"}, [&] { trainer.step(good); });
    CHECK(get_parameter_values(graph) == before);
  }
}

TEST_CASE("invalid training input is reported") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch"});
  const Variable y = graph.placeholder("y", DType::f32, {"batch"});
  const Variable errors = x * graph.parameter("w", f32({1})) - y;
  check_error(ErrorCode::shape_mismatch, {"one number"}, [&] { gg::Trainer(errors, gg::Sgd{}); });
  check_error(ErrorCode::not_differentiable, {"no trainable parameter"},
              [&] { gg::Trainer(gg::sum(x), gg::Sgd{}); });
  check_error(ErrorCode::invalid_argument, {"learning rate", "-1"},
              [&] { gg::Trainer(gg::sum(errors), gg::Adam{.learning_rate = -1}); });
  gg::Trainer trainer(gg::sum(errors), gg::Sgd{});
  check_error(ErrorCode::shape_mismatch, {"2 examples for 'x'", "1 for 'y'"},
              [&] { trainer.fit({{x, f32({1, 2})}, {y, f32({1})}}); });
  check_error(ErrorCode::invalid_argument, {"no examples"},
              [&] { trainer.fit({{x, f32({})}, {y, f32({})}}); });
  check_error(ErrorCode::invalid_argument, {"batch size"},
              [&] { trainer.fit({{x, f32({1})}, {y, f32({1})}}, {.batch_size = 0}); });
}
