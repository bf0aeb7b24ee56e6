// The rules on memory, state and dropout, with optimisation on and off, at sizes from one element
// to those that are tiled and threaded.

#include <catch2/generators/catch_generators.hpp>

#include "support.h"

namespace {

/// Each case runs on this many copies of its values.
struct TestConfiguration {
  Tensor make_tensor(const Numbers& row) const { return stack_copies(f32(row), copies); }
  void check(const Tensor& actual, const Numbers& row) const {
    check_close(actual, stack_copies(f64(row), copies));
  }

  gg::ExecutorOptions options;
  std::int64_t copies;
};

TestConfiguration generate_configuration() {
  const bool optimize = GENERATE(true, false);
  const std::int64_t copies = GENERATE(1, 37, 100'003);
  UNSCOPED_INFO("optimize is " << optimize << ", on " << copies << " copies");
  return {{.optimize = optimize, .check_memory = true}, copies};
}

}  // namespace

TEST_CASE("results outlive later runs, and can be fed back") {
  const TestConfiguration configuration = generate_configuration();
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"copies", -1});
  const Variable twice = 2 * x;
  const gg::Executor executor(graph, configuration.options);
  std::vector<Tensor> results;
  for (const double value : {1, 2, 3})
    results.push_back(executor.run({twice}, {{x, configuration.make_tensor({value})}})[0]);
  results.push_back(executor.run({twice}, {{x, results[2]}})[0]);
  for (std::size_t i = 0; i < results.size(); ++i)
    configuration.check(results[i], {Numbers{2, 4, 6, 12}[i]});

  const Variable a = x + 1;
  results = executor.run({a, 10 * a}, {{x, configuration.make_tensor({1, 2})}});
  configuration.check(results[0], {2, 3});
  configuration.check(results[1], {20, 30});
}

TEST_CASE("each size of a feed gets its own mean and gradient") {
  const TestConfiguration configuration = generate_configuration();
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"copies", "n"});
  const Variables fetches{gg::mean(x, 1, {true}), gg::gradients(gg::mean(x, 1), {x})[0]};
  const gg::Executor executor(graph, configuration.options);
  for (const Numbers& row : {Numbers{4}, Numbers{4, 6, 11}, Numbers{4}}) {
    const std::vector<Tensor> results =
        executor.run(fetches, {{x, configuration.make_tensor(row)}});
    configuration.check(results[0], {row.size() == 1 ? 4.0 : 7.0});
    configuration.check(results[1], Numbers(row.size(), 1 / static_cast<double>(row.size())));
  }
}

TEST_CASE("updates wait for their readers, and skip parameters that the loss does not use") {
  const TestConfiguration configuration = generate_configuration();
  Graph graph;
  const Variable a = graph.parameter("a", configuration.make_tensor({2}));
  const Variable b = graph.parameter("b", configuration.make_tensor({3}));
  const Variable unused = graph.parameter("unused", configuration.make_tensor({5}));
  const Variable loss = gg::sum(0.5 * gg::square(a * b));
  gg::Trainer(loss, gg::Sgd{.learning_rate = 0.1}, {.executor = configuration.options}).step();
  configuration.check(a.value(), {0.2});
  configuration.check(b.value(), {1.8});

  gg::Trainer(loss, gg::Adam{},
              {.executor = configuration.options, .regularization = {.l2 = 1, .weight_decay = 1}})
      .step();
  configuration.check(unused.value(), {5});
  configuration.check(
      gg::Executor(graph, configuration.options).run(gg::gradients(loss, {unused}))[0], {0});
}

TEST_CASE("a matmul sees its weights change by assignment, loading and training") {
  const TestConfiguration configuration = generate_configuration();
  FedGraph fed;
  const Tensor first = f32({1, 2, 3, 4}, {{2, 2}});
  const Tensor second = f32({5, 0, 0, 7}, {{2, 2}});
  const Variable w = fed.graph.parameter("w", second);
  const Graph saved = save_and_load(fed.graph);
  const Variable y = gg::matmul(fed.feed(configuration.make_tensor({1, 1})), w);
  gg::Trainer trainer(gg::sum(w * (fed.graph.constant(first) - fed.graph.constant(second))),
                      gg::Sgd{.learning_rate = 1});
  const gg::Executor executor(fed.graph, configuration.options);
  for (const std::function<void()>& change : std::vector<std::function<void()>>{
           [&] { w.set_value(second); }, [&] { fed.graph.copy_parameters_from(saved); },
           [&] { trainer.step(); }}) {
    w.set_value(first);
    configuration.check(executor.run({y}, fed.feeds)[0], {4, 6});
    change();
    configuration.check(executor.run({y}, fed.feeds)[0], {5, 7});
  }
}

TEST_CASE("Adam and batch norm resume after saving") {
  const TestConfiguration configuration = generate_configuration();
  const gg::TrainerOptions options{.executor = configuration.options};
  Graph graph;
  gg::sum(graph.parameter("w", configuration.make_tensor({1})) *
          graph.placeholder("g", DType::f32, {}))
      .named("loss");
  for (const float gradient : {1.0F, 3.0F, -2.0F}) {
    if (gradient < 0) graph = save_and_load(graph);
    gg::Trainer(graph["loss"], gg::Adam{.learning_rate = 0.1}, options)
        .step({{graph["g"], Tensor::scalar(gradient)}});
  }
  configuration.check(graph["w"].value(), {0.782431509});

  // Here the copies are channels.
  const gg::Shape channels{configuration.copies};
  const Variable x = graph.placeholder("x", DType::f32, {"batch", configuration.copies});
  const Variable y =
      gg::batch_norm(x, graph.parameter("scale", Tensor::ones(channels)),
                     graph.parameter("offset", Tensor::zeros(channels)),
                     {.running_mean = graph.state("mean", Tensor::zeros(channels)),
                      .running_variance = graph.state("variance", Tensor::ones(channels))})
          .named("y");
  const Tensor batch = gg::eval(gg::transpose(graph.constant(configuration.make_tensor({2, 6}))));
  gg::Trainer(gg::sum(y), gg::Sgd{.learning_rate = 0}, options).step({{x, batch}});
  const Graph loaded = save_and_load(graph);
  check_close(loaded["mean"].value(), Tensor::full(channels, 0.4));
  check_close(loaded["variance"].value(), Tensor::full(channels, 1.7));
  check_value(loaded["y"], Tensor::full({1, configuration.copies}, 1.9941031),
              {{loaded["x"], Tensor::full({1, configuration.copies}, 3)}});
}

TEST_CASE("dropout keeps nothing or all at the ends of its range") {
  const TestConfiguration configuration = generate_configuration();
  FedGraph fed;
  const Variable ones = fed.feed(configuration.make_tensor(Numbers(16, 1)));
  const Variable some = gg::dropout(ones, 0.25);
  const std::vector<Tensor> results =
      gg::Executor(fed.graph, configuration.options)
          .run({gg::dropout(ones, 0), gg::dropout(ones, 1), gg::where(some == 0, 4.0 / 3, some)},
               fed.feeds, {gg::Mode::training});
  configuration.check(results[0], Numbers(16, 1));
  configuration.check(results[1], Numbers(16, 0));
  configuration.check(results[2], Numbers(16, 4.0 / 3));
}

TEST_CASE("a fit with dropout and shuffling has the same bits if it is saved halfway") {
  const TestConfiguration configuration = generate_configuration();
  const auto fit_in_parts = [&](int parts) {
    Graph graph;
    const Variable x = graph.placeholder("x", DType::f32, {"batch", 4});
    gg::mean(gg::square(gg::dropout(x, 0.5) * graph.parameter("w", Tensor::ones({4})) - 1))
        .named("loss");
    for (int part = 0; part < parts; ++part) {
      graph = save_and_load(graph);
      gg::Trainer(graph["loss"], gg::Adam{}, {.executor = configuration.options})
          .fit({{graph["x"], make_random_tensor({2 * configuration.copies, 4}, 1, DType::f32)}},
               {.epochs = 2 / parts,
                .batch_size = configuration.copies,
                .progress = gg::Progress::silent});
    }
    return graph["w"].value();
  };
  check_close(fit_in_parts(2), fit_in_parts(1), {.relative = 0});
}

TEST_CASE("a short last batch counts by its size") {
  const TestConfiguration configuration = generate_configuration();
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch"});
  const Variable w = graph.parameter("w", f32({0}));
  const Tensor losses =
      gg::eval(gg::repeat(graph.constant(f32({1, 1, 1, 1, 11})), configuration.copies, 0));
  gg::Trainer trainer(gg::mean(x + (w - gg::stop_gradient(w))), gg::Sgd{.learning_rate = 1},
                      {.executor = configuration.options});
  const gg::History history = trainer.fit({{x, losses}}, {.epochs = 1,
                                                          .batch_size = 2 * configuration.copies,
                                                          .shuffle = false,
                                                          .progress = gg::Progress::silent});
  check_close(f64(history.losses), f64({3}));
  check_close(w.value(), f64({-3}));
}
