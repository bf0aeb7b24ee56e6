// What a program that serves requests needs: threads, bounded memory, cancellation, and a process
// whose global state is unchanged.

#include <malloc.h>
#include <omp.h>

#include <atomic>
#include <cfenv>
#include <thread>

#include "support.h"

using gg::ErrorCode;

namespace {

/// Counts up from x for as long as it is at least 0, which is for ever if it starts so.
Variable build_infinite_loop(const Variable& x) {
  return gg::while_loop([](const Variables& carries) { return gg::min(carries[0]) >= 0; },
                        [](const Variables& carries) { return Variables{carries[0] + 1}; }, {x})[0];
}

/// Two convolutions, then a matmul and a scan. All weights are ones, so
/// an image of v gives 8 * 9 * 4 * 16 * v for each class, which the scan triples.
struct Model {
  Graph graph;
  Variable x = graph.placeholder("x", DType::f32, {"batch", 4, 10, 10});
  Variable y = [&] {
    const auto ones = [&](const char* name, const gg::Shape& shape) {
      return graph.parameter(name, Tensor::ones(shape));
    };
    const Variable image =
        gg::conv(gg::relu(gg::conv(x, ones("a", {8, 4, 1, 1}))), ones("b", {16, 8, 3, 3}));
    const Variable scores = gg::matmul(gg::mean(image, {2, 3}), ones("c", {16, 5}));
    const auto add = [&](const Variables& sums, const Variables&) {
      return gg::ScanResult{{sums[0] + scores}};
    };
    return gg::scan(add, {scores}, {}, {.length = 2}).carries[0];
  }();

  bool is_correct(const gg::Executor& executor, std::int64_t batch, double value) const {
    const Numbers result =
        executor.run({y}, {{x, Tensor::full({batch, 4, 10, 10}, value)}})[0].to_vector<double>();
    return std::ssize(result) == 5 * batch && std::ranges::all_of(result, [&](double each) {
             return std::abs(each / (13'824 * value) - 1) < 1e-4;
           });
  }
};

}  // namespace

TEST_CASE("eight threads share an executor, with batches of many sizes", "[concurrency]") {
  const Model model;
  // With a small plan cache, one thread evicts a plan that another is running.
  for (const std::size_t cached_plans : {3, 32}) {
    const gg::Executor executor(model.graph, {.cached_plans = cached_plans});
    std::atomic<int> correct_count = 0;
    {
      std::vector<std::jthread> servers;
      for (int server = 1; server <= 8; ++server) {
        servers.emplace_back([&, server] {
          for (int request = 0; request < 25; ++request)
            correct_count +=
                model.is_correct(executor, 1 + (server + request) * 7 % 13 * 3, server) ? 1 : 0;
        });
      }
    }
    CHECK(correct_count == 200);
  }
}

TEST_CASE("threads build, differentiate, save and train graphs of their own", "[concurrency]") {
  std::array<double, 4> weights{};
  {
    std::vector<std::jthread> builders;
    for (double& weight : weights) {
      builders.emplace_back([&weight] {
        Graph graph;
        gg::square(graph.parameter("w", Tensor::scalar(3.0)) * 2).named("loss");
        const Graph loaded = save_and_load(graph);
        gg::Trainer(loaded["loss"], gg::Sgd{.learning_rate = 0.0625}).step();
        weight = loaded["w"].value().item<double>();
      });
    }
  }
  CHECK(weights == std::array{1.5, 1.5, 1.5, 1.5});
}

TEST_CASE("a save concurrent with training holds a complete step", "[concurrency]") {
  Graph graph;
  const Variable up = graph.parameter("up", Tensor::zeros({5000}));
  const Variable down = graph.parameter("down", Tensor::zeros({5000}));
  gg::Trainer trainer(gg::sum(down - up), gg::Sgd{.learning_rate = 1});
  const std::jthread training([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) trainer.step();
  });
  for (int i = 0; i < 20; ++i) {
    const Graph copy = i % 2 == 0 ? save_and_load(graph) : graph.clone();
    check_value(copy["up"] + copy["down"], Tensor::zeros({5000}));
  }
}

TEST_CASE("ten thousand shapes leave memory bounded") {
  const auto heap_bytes = [] {
    const struct mallinfo2 heap = ::mallinfo2();
    return heap.uordblks + heap.hblkhd;
  };
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {1, 1, "length"});
  const Variable filtered = gg::conv(x, graph.parameter("w", Tensor::ones({2, 1, 1})));
  const Variable plain =
      gg::sum(gg::matmul(gg::matrix_transpose(x), graph.parameter("v", Tensor::ones({1, 2}))));
  const Variables fetches{plain, gg::sum(filtered)};
  const gg::Executor executor(graph, {.threads = 1});
  std::size_t baseline_bytes = 0;
  for (int i = 0; i < 10'000; ++i) {
    // Each of the first has a oneDNN primitive, enough to fill that library's own cache, and then
    // each fourth.
    const int length = 1 + i * 7919 % 10'000;
    const Variable& fetch = fetches[i < 1200 || i % 4 == 0 ? 1 : 0];
    REQUIRE(executor.run({fetch}, {{x, Tensor::ones({1, 1, length})}})[0].item<int>() ==
            2 * length);
    if (i == 2000) baseline_bytes = heap_bytes();
  }
  CHECK(heap_bytes() <= baseline_bytes + (4 << 20));
}

TEST_CASE("a time limit stops loops of every kind, and the executor stays usable") {
  for (const bool optimize : {true, false}) {
    Graph graph;
    const Variable x = graph.placeholder("x", DType::f32, {"n"});
    const Variable count = graph.state("count", Tensor::zeros({}));
    const auto simple_step = [](const Variables& carries, const Variables&) {
      return gg::ScanResult{{gg::sin(carries[0])}};
    };
    const auto infinite_step = [](const Variables& carries, const Variables&) {
      return gg::ScanResult{{build_infinite_loop(carries[0])}};
    };
    const gg::Executor executor(graph, {.optimize = optimize});
    const Variable loop = build_infinite_loop(x);
    for (const Variable& fetch :
         {loop, gg::scan(simple_step, {x}, {}, {.length = 1L << 31}).carries[0],
          gg::scan(infinite_step, {x}, {}, {.length = 2}).carries[0],
          gg::reshape(x, gg::cast(build_infinite_loop(graph.constant(f32({0}))), DType::i64)),
          gg::with_effects(x, {gg::assign(count, gg::sum(loop))})}) {
      for (const std::int64_t size : {1, 100'000}) {
        const gg::CancelScope outer({.seconds = 0.02});
        const gg::CancelScope inner({.seconds = 1e9});
        check_error(ErrorCode::cancelled, {"0.02 s"},
                    [&] { executor.run({fetch}, {{x, Tensor::ones({size})}}); });
      }
    }
    CHECK(count.value().item<int>() == 0);
    check_close(executor.run({loop}, {{x, f32({-3})}})[0], f64({-3}));
  }
}

TEST_CASE("another thread can stop a run or a fit", "[concurrency]") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"n"});
  const Variable w = graph.parameter("w", Tensor::ones({}));
  gg::Trainer trainer(gg::sum(build_infinite_loop(x) * w), gg::Sgd{.learning_rate = 1});
  std::stop_source source;
  std::jthread stopper;
  const gg::Listener start_stopper{.after_batch = [&](gg::FitStatus&) {
    stopper = std::jthread([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      source.request_stop();
    });
  }};
  check_error(ErrorCode::cancelled, {"cancelled"}, [&] {
    const gg::CancelScope scope({.stop = source.get_token()});
    trainer.fit({{x, f32({-2, 5})}}, {.batch_size = 1,
                                      .shuffle = false,
                                      .listeners = {start_stopper},
                                      .progress = gg::Progress::silent});
  });
  CHECK(trainer.steps_done() == 1);
  CHECK(w.value().item<int>() == 3);
}

TEST_CASE("a cancelled step changes all parameters or none") {
  Graph graph;
  Variables weights;
  for (int i = 0; i < 20; ++i)
    weights.push_back(gg::sum(graph.parameter("w" + std::to_string(i), Tensor::zeros({1000 + i}))));
  gg::Trainer trainer(gg::add_n(weights), gg::Momentum{.learning_rate = 1, .momentum = 0});
  trainer.step();
  for (int microseconds = 0; microseconds < 300; ++microseconds) {
    const gg::CancelScope scope({.seconds = microseconds * 1e-6});
    check_error(ErrorCode::cancelled, {"time limit"}, [&] {
      while (true) trainer.step();
    });
  }
  for (const Variable& weight : gg::weights_of(graph))
    check_close(weight.value(),
                Tensor::full(weight.shape(), -static_cast<double>(trainer.steps_done())));
}

TEST_CASE("runs leave the floating-point mode and OpenMP's settings unchanged") {
  const Model model;
  const auto settings = [] {
    femode_t mode{};
    ::fegetmode(&mode);
#ifdef __x86_64__
    mode.__mxcsr &= ~0x3FU;  // The flags that arithmetic raises.
#endif
    return std::tuple(std::bit_cast<std::array<char, sizeof mode>>(mode), omp_get_max_threads(),
                      omp_get_dynamic(), omp_get_max_active_levels());
  };
  // Both are a thread's own, so this thread's stay as they are for other tests.
  bool is_correct = true;
  bool are_settings_kept = true;
  std::thread([&] {
    std::fesetround(FE_TOWARDZERO);
    omp_set_num_threads(5);
    omp_set_dynamic(1);
    const auto before = settings();
    for (const int threads : {0, 1, 7}) {
      is_correct &= model.is_correct(gg::Executor(model.graph, {.threads = threads}), 40, 1);
      gg::Trainer(gg::sum(model.y), gg::Sgd{0},
                  {.executor = {.threads = threads, .mixed_precision = true}})
          .step({{model.x, Tensor::ones({1, 4, 10, 10})}});
      are_settings_kept &= settings() == before;
    }
  }).join();
  CHECK(is_correct);
  CHECK(are_settings_kept);
}
