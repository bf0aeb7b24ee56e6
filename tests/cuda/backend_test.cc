// What the CUDA back end promises besides values: state, failures, fusion and repeatability.

#include <thread>

#include "tests/cuda/test_device.h"
#include "tests/cuda/test_gpu.h"

namespace {

using gg::ErrorCode;

std::size_t count_occurrences(const std::string& text, std::string_view phrase) {
  std::size_t count = 0;
  for (std::size_t at = text.find(phrase); at != std::string::npos; at = text.find(phrase, at + 1))
    ++count;
  return count;
}

/// A classifier with dropout, and one batch for it.
struct Classifier {
  explicit Classifier(Graph existing) : graph(std::move(existing)) {}
  Classifier() {
    Variable hidden = graph.placeholder("x", DType::f32, {"batch", 6});
    hidden = gg::dropout(
        gg::tanh(gg::matmul(hidden, graph.parameter("w1", {6, 16}, gg::init::xavier()))), 0.25);
    gg::softmax_cross_entropy(
        gg::matmul(hidden, graph.parameter("w2", {16, 3}, gg::init::xavier())),
        graph.placeholder("y", DType::i64, {"batch"}))
        .named("loss");
  }

  gg::Feeds get_batch() const {
    return {{graph["x"], make_random_tensor({8, 6}, 1, DType::f32)},
            {graph["y"], i64({0, 1, 2, 0, 1, 2, 0, 1})}};
  }
  gg::Trainer make_trainer(const gg::Device& device) const {
    return {graph["loss"], gg::Adam{.learning_rate = 0.01}, {.executor = {.device = device}}};
  }
  void train(const gg::Device& device, int step_count) const {
    gg::Trainer trainer = make_trainer(device);
    for (int step = 0; step < step_count; ++step) trainer.step(get_batch());
  }

  Graph graph;
};

}  // namespace

TEST_CASE("cuda: training matches the CPU, with the same dropout, and resumes on either device") {
  const Classifier expected;
  expected.train({}, 9);
  const Classifier first;
  first.train(get_test_device(), 3);
  const Classifier second(save_and_load(first.graph));
  second.train({}, 3);
  const Classifier third(save_and_load(second.graph));
  third.train(get_test_device(), 3);
  // One graph also moves between the devices.
  first.train({}, 3);
  first.train(get_test_device(), 3);
  for (const Classifier* model : {&first, &third}) {
    for (const char* name : {"w1", "w2"})
      check_close(model->graph[name].value(), expected.graph[name].value(),
                  {.relative = 1e-4, .absolute = 1e-6});
  }
}

TEST_CASE("cuda: training repeats bit for bit") {
  const Classifier first;
  const Classifier second;
  for (const Classifier* model : {&first, &second}) model->train(get_test_device(), 4);
  CHECK(have_same_bits(first.graph["w1"].value(), second.graph["w1"].value()));
}

TEST_CASE("cuda: fit matches the CPU") {
  const auto fit = [](const gg::Device& device) {
    const Classifier model;
    model.make_trainer(device).fit(
        model.get_batch(), {.epochs = 3, .batch_size = 3, .progress = gg::Progress::silent});
    return model.graph["w1"].value();
  };
  check_close(fit(get_test_device()), fit({}), {.relative = 1e-4, .absolute = 1e-6});
}

TEST_CASE("cuda: fit uploads large batches ahead, and trains as on the CPU") {
  const auto fit = [](const gg::Device& device) {
    Graph graph;
    const Variable x = graph.placeholder("x", DType::f32, {"batch", 8192});
    const Variable w = graph.parameter("w", Tensor::zeros({8192}));
    gg::Trainer(gg::mean(gg::square(x - w)), gg::Sgd{.learning_rate = 1000},
                {.executor = {.device = device}})
        .fit(gg::Feeds{{x, make_random_tensor({22, 8192}, 1, DType::f32)}},
             {.epochs = 2, .batch_size = 4, .progress = gg::Progress::silent});
    return w.value();
  };
  check_close(fit(get_test_device()), fit({}), {.relative = 1e-5, .absolute = 1e-6});
}

TEST_CASE("cuda: a run sees a parameter that the host has changed") {
  FedGraph fed;
  const Variable w = fed.graph.parameter("w", f32({1, 2}));
  const Variable y = gg::sum(w * w) * fed.feed(f32({1, 10}));
  const gg::Executor executor(fed.graph, {.device = get_test_device()});
  for (int run = 0; run < 3; ++run) check_close(executor.run({y}, fed.feeds)[0], f32({5, 50}));
  w.set_value(f32({3, 4}));
  check_close(executor.run({y}, fed.feeds)[0], f32({25, 250}));
  executor.run({gg::assign(w, w * 2)});
  check_close(executor.run({y}, fed.feeds)[0], f32({100, 1000}));
  check_close(fed.eval(y), f32({100, 1000}));
}

TEST_CASE("cuda: updates land together") {
  Graph graph;
  const Variable a = graph.parameter("a", f32({1, 2, 3}));
  const Variable b = graph.parameter("b", f32({10, 20, 30}));
  gg::Executor(graph, {.device = get_test_device()})
      .run({gg::assign(a, b + gg::flip(a, {0})), gg::assign(b, a)});
  check_close(a.value(), f32({13, 22, 31}));
  check_close(b.value(), f32({1, 2, 3}));
}

TEST_CASE("cuda: a failed check names its cause and changes no parameter") {
  const Classifier model;
  gg::Trainer trainer = model.make_trainer(get_test_device());
  for (int step = 0; step < 3; ++step) trainer.step(model.get_batch());
  const Tensor before = model.graph["w1"].value();
  gg::Feeds batch = model.get_batch();
  batch[1].value.mutable_values<std::int64_t>()[5] = 7;
  check_error(ErrorCode::out_of_range, {"index 7 is outside"}, [&] { trainer.step(batch); });
  batch = model.get_batch();
  batch[0].value.mutable_values<float>()[0] = NAN;
  check_error(ErrorCode::not_finite, {}, [&] { trainer.step(batch); });
  CHECK(have_same_bits(model.graph["w1"].value(), before));

  trainer.step(model.get_batch());
  const Classifier undisturbed;
  undisturbed.train(get_test_device(), 4);
  CHECK(have_same_bits(model.graph["w1"].value(), undisturbed.graph["w1"].value()));

  FedGraph fed;
  const Variable quotient = fed.feed(i64({4, 6})) / fed.feed(i64({2, 0}));
  check_error(ErrorCode::division_by_zero, {"integer division by zero"}, [&] {
    gg::Executor(fed.graph, {.device = get_test_device()}).run({quotient}, fed.feeds);
  });
}

TEST_CASE("cuda: resident feeds may change from run to run") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {1, 3});
  const Variable y = x * 2;
  const gg::Executor executor(graph, {.device = get_test_device()});
  Tensor host = f32({1, 2, 3, 4, 5, 6}, {{2, 3}});
  const Tensor resident = host.to(get_test_device());
  host.mutable_values<float>()[0] = 100;
  CHECK_FALSE(resident.is_writable());
  for (const int row : {0, 0, 0, 1, 0}) {
    const double first = 6 * row + 2;
    check_close(executor.run({y}, {{x, resident.rows(row, row + 1)}})[0],
                f32({first, first + 2, first + 4}, {{1, 3}}));
  }
  check_close(executor.run({y}, {{x, host.rows(0, 1)}})[0], f32({200, 4, 6}, {{1, 3}}));
  check_close(gg::eval(y, {{x, resident.rows(0, 1)}}), f32({2, 4, 6}, {{1, 3}}));
}

TEST_CASE("cuda: the plan shows what runs on the host, and a profile times each launch") {
  FedGraph fed;
  const Variable y = gg::cumsum(fed.feed(f32({3, 1, 2})) * 2, 0) + 1;
  const gg::Executor executor(fed.graph, {.device = get_test_device()});
  check_close(executor.run({y}, fed.feeds)[0], f32({7, 9, 13}));
  CHECK(count_occurrences(executor.plan({y}, fed.feeds).text, "on the host") == 1);
  const gg::Profile profile = executor.profile({y}, fed.feeds);
  CHECK(profile.steps.size() == 3);
  CHECK(profile.events.size() == 3);
}

TEST_CASE("cuda: a small step and a scan with its gradient take a few kernels") {
  const Classifier model;
  const std::string step = model.make_trainer(get_test_device()).plan(model.get_batch()).text;
  INFO(step);
  CHECK(count_occurrences(step, "(generated") <= 5);
  CHECK(count_occurrences(step, "on the host") == 0);

  FedGraph fed;
  const Variable x = fed.feed(make_random_tensor({40}, 1));
  const auto advance = [](const Variables& state, const Variables&) {
    return gg::ScanResult{{state[0] - 0.1 * gg::sin(state[0])}};
  };
  const Variables gradient = gg::gradients(
      gg::sum(gg::square(gg::scan(advance, {x}, {}, {.length = 100}).carries[0])), {x});
  const std::string plan =
      gg::Executor(fed.graph, {.device = get_test_device()}).plan(gradient, fed.feeds).text;
  INFO(plan);
  CHECK(count_occurrences(plan, "(generated") == 1);
  check_against_cpu(gradient, fed.feeds, {.relative = 1e-10});
}

TEST_CASE("cuda: a memory limit changes no bit") {
  FedGraph fed;
  const Variable x = fed.feed(make_random_tensor({64, 64}, 1, DType::f32));
  Variable y = x;
  for (int layer = 0; layer < 12; ++layer) y = gg::tanh(gg::matmul(gg::transpose(y), y) * 0.1);
  const Variables gradient = gg::gradients(gg::sum(y * y), {x});
  const gg::Executor unlimited(fed.graph, {.device = get_test_device()});
  const std::int64_t limit = unlimited.plan(gradient, fed.feeds).arena_bytes * 3 / 4;
  const gg::Executor limited(fed.graph, {.memory_limit = limit, .device = get_test_device()});
  CHECK(limited.plan(gradient, fed.feeds).arena_bytes <= limit);
  CHECK(have_same_bits(limited.run(gradient, fed.feeds)[0], unlimited.run(gradient, fed.feeds)[0]));
  check_error(ErrorCode::out_of_memory, {"memory limit"}, [&] {
    gg::Executor(fed.graph, {.memory_limit = 64, .device = get_test_device()})
        .plan(gradient, fed.feeds);
  });
}

TEST_CASE("cuda: a run that the device cannot hold is refused, and nothing is lost") {
  FedGraph fed;
  const Variable w = fed.graph.parameter("w", f32({1}));
  const gg::Executor executor(fed.graph, {.device = get_test_device()});
  executor.run({gg::assign(w, w + 1)});
  const Variable huge = gg::sort(gg::broadcast_to(fed.feed(f32({1})), {std::int64_t{1} << 37}));
  check_error(ErrorCode::out_of_memory, {},
              [&] { executor.run({gg::assign(w, w + gg::sum(huge))}, fed.feeds); });
  check_close(w.value(), f32({2}));
}

TEST_CASE("cuda: long sums are accurate") {
  constexpr std::int64_t count = 1'000'003;
  FedGraph fed;
  const Variable x = fed.feed(Tensor::full({count}, 0.1));
  const Variable segments = fed.feed(Tensor::zeros({count / 10}, DType::i64));
  const Variable shorter = fed.feed(Tensor::full({count / 10}, 0.1));
  const std::vector<Tensor> means =
      gg::Executor(fed.graph, {.device = get_test_device()})
          .run({gg::mean(x), gg::segment_mean(shorter, segments, 1)}, fed.feeds);
  for (const Tensor& mean : means) CHECK(std::abs(mean.item<double>() - 0.1) < 1e-7);
}

TEST_CASE("cuda: threads share an executor") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {4});
  const Variable y = gg::sum(x * x);
  const gg::Executor executor(graph, {.device = get_test_device()});
  executor.plan({y}, {{x, Tensor::zeros({4})}});
  std::array<double, 4> totals{};
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < std::ssize(totals); ++i) {
      threads.emplace_back([&, i] {
        for (int run = 0; run < 20; ++run)
          totals.at(i) += executor.run({y}, {{x, Tensor::full({4}, i)}})[0].item<double>();
      });
    }
  }
  CHECK(totals == std::array<double, 4>{0, 80, 320, 720});
}

TEST_CASE("cuda: an endless loop inside a kernel can be cancelled") {
  gg::engine::cuda::require_real_gpu();
  FedGraph fed;
  const Variable w = fed.graph.parameter("w", Tensor::scalar(1.0F));
  const Variable end =
      gg::while_loop([](const Variables& now) { return now[0] > 0; },
                     [](const Variables& now) { return Variables{gg::sqrt(now[0])}; },
                     {fed.feed(Tensor::scalar(2.0F))})[0];
  const Variable update = gg::assign(w, end + 5);
  const gg::Executor executor(fed.graph, {.device = get_test_device()});
  executor.plan({update}, fed.feeds);
  check_error(ErrorCode::cancelled, {}, [&] {
    const gg::CancelScope scope({.seconds = 0.2});
    executor.run({update}, fed.feeds);
  });
  CHECK(w.value().item<float>() == 1);
  executor.run({update}, {{fed.feeds[0].placeholder, Tensor::scalar(0.0F)}});
  CHECK(w.value().item<float>() == 5);
}

TEST_CASE("cuda: a GPU that is not there is an error") {
  check_error(ErrorCode::not_found, {},
              [] { gg::Executor(Graph(), {.device = gg::Device::cuda(999)}); });
}
