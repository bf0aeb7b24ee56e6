// Running graphs: feeds, results, state, threads and plans.

#include <omp.h>

#include <atomic>
#include <thread>

#include "support.h"

using gg::ErrorCode;

TEST_CASE("bad feeds are named, and the executor stays usable") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 2});
  const Variable y = graph.placeholder("y", DType::f32, {"batch"});
  const Variable unnamed_dim = graph.placeholder("free", DType::f32, {-1});
  const Variable total = gg::sum(x, 1) + y;
  const gg::Executor executor(graph);
  const Tensor rows = f32({1, 2, 3, 4}, {{2, 2}});
  const auto check_fails = [&](ErrorCode code, const std::vector<std::string>& phrases,
                               const gg::Feeds& feeds) {
    check_error(code, phrases, [&] { executor.run({total}, feeds); });
  };
  check_fails(ErrorCode::not_found, {"y: f32[batch]", "not fed"}, {{x, rows}});
  check_fails(ErrorCode::shape_mismatch, {"'x'", "f32[batch, 2]", "f32[4]"},
              {{x, rows.reshaped({4})}, {y, f32({1, 2})}});
  check_fails(ErrorCode::dtype_mismatch, {"'y'", "f32[batch]", "f64[2]"},
              {{x, rows}, {y, f64({1, 2})}});
  check_fails(ErrorCode::shape_mismatch, {"'batch' is 2", "'x'", "but 1", "'y'"},
              {{x, rows}, {y, f32({1})}});
  check_fails(ErrorCode::invalid_argument, {"twice"}, {{x, rows}, {x, rows}});
  check_fails(ErrorCode::invalid_argument, {"only placeholders"}, {{total, f32({1, 2})}});
  check_fails(ErrorCode::invalid_argument, {"another graph"}, {{graph.clone()["x"], rows}});
  check_error(ErrorCode::shape_mismatch, {"add", "[2]", "[3]", "executor_test.cc"}, [&] {
    executor.run({y + unnamed_dim}, {{y, f32({1, 2})}, {unnamed_dim, f32({1, 2, 3})}});
  });
  check_close(executor.run({total}, {{x, rows}, {y, f32({10, 20})}})[0], f64({13, 27}));
}

TEST_CASE("one executor serves changing shapes and fed axes") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"n"});
  const Variable mean = gg::mean(x);
  const Variable gradient = gg::gradients(mean, {x})[0];
  for (const std::size_t cached_plans : {1, 32}) {
    const gg::Executor executor(graph, {.cached_plans = cached_plans});
    for (const auto& [values, expected] :
         std::vector<std::pair<Numbers, double>>{{{4}, 4}, {{4, 6, 11}, 7}, {{4}, 4}}) {
      const std::vector<Tensor> results = executor.run({mean, gradient}, {{x, f32(values)}});
      CHECK(results[0].item<double>() == expected);
      check_close(results[1], f64(Numbers(values.size(), 1 / static_cast<double>(values.size()))));
    }
  }
  const Variable axis = graph.placeholder("axis", DType::i32, {});
  const Variable sums = gg::sum(graph.constant(f32({1, 2, 3, 4}, {{2, 2}})), axis - 1);
  const gg::Executor executor(graph);
  check_close(executor.run({sums}, {{axis, Tensor::scalar(1)}})[0], f64({4, 6}));
  check_close(executor.run({sums}, {{axis, Tensor::scalar(2)}})[0], f64({3, 7}));
}

TEST_CASE("results own their memory, and feeds are never written") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {2});
  const Variable a = x + 1;
  const gg::Executor executor(graph);
  const Tensor start = f32({1, 2});
  const std::vector<Tensor> first = executor.run({a, 10 * a, x, a}, {{x, start}});
  const Tensor second = executor.run({a}, {{x, first[0]}})[0];
  const Tensor third = executor.run({a}, {{x, second}})[0];
  const std::vector<std::pair<Tensor, Numbers>> expected{
      {start, {1, 2}},    {first[0], {2, 3}}, {first[1], {20, 30}}, {first[2], {1, 2}},
      {first[3], {2, 3}}, {second, {3, 4}},   {third, {4, 5}}};
  for (const auto& [tensor, values] : expected) check_close(tensor, f64(values));
  CHECK(first[2].data() != start.data());
}

TEST_CASE("a run reads and writes the caller's memory") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"n"});
  const Variable y = x * 2;
  std::vector<float> memory(41, 1);
  const auto borrow_range = [&](std::size_t first, std::size_t count) {
    return Tensor::borrow(std::span(memory).subspan(first, count), {count});
  };
  const gg::Executor executor(graph);
  executor.run_into({borrow_range(21, 19)}, {y}, {{x, borrow_range(1, 19)}});
  for (std::size_t i = 0; i < memory.size(); ++i) CHECK(memory[i] == (i >= 21 && i < 40 ? 2 : 1));
  check_error(ErrorCode::shape_mismatch, {"f32[19]", "f32[18]"},
              [&] { executor.run_into({borrow_range(21, 18)}, {y}, {{x, borrow_range(1, 19)}}); });
  check_error(ErrorCode::invalid_argument, {"shares memory"},
              [&] { executor.run_into({borrow_range(2, 19)}, {y}, {{x, borrow_range(1, 19)}}); });
}

TEST_CASE("assignments are applied together, and only if the run succeeds") {
  for (const std::int64_t side : {2, 300}) {
    for (const bool optimize : {true, false}) {
      Graph graph;
      const Tensor first = make_random_tensor({side, side}, 1);
      const Tensor second = make_random_tensor({side, side}, 2);
      const Variable a = graph.parameter("a", first);
      const Variable b = graph.parameter("b", second);
      const Variable divisor = graph.placeholder("divisor", DType::i32, {});
      const Variable swap =
          gg::with_effects(a, {gg::assign(a, gg::transpose(b)), gg::assign(b, a)});
      const gg::Executor executor(graph, {.optimize = optimize});
      check_error(ErrorCode::division_by_zero, {"divide"},
                  [&] { executor.run({swap, 1 / divisor}, {{divisor, Tensor::scalar(0)}}); });
      check_close(executor.run({swap})[0], first);
      check_close(b.value(), first);
      executor.run({gg::with_effects(b, {gg::assign(a, gg::transpose(a) + a * 0)})});
      check_close(a.value(), second);
      check_error(ErrorCode::invalid_argument, {"twice"},
                  [&] { executor.run({gg::assign(a, b), gg::assign(a, -b)}); });
    }
  }
}

TEST_CASE("packed weights follow every change of a parameter") {
  for (const std::int64_t size : {2, 100, 1024}) {
    FedGraph fed;
    const Variable w = fed.graph.parameter("w", Tensor::ones({size, size}));
    const Variable y = gg::matmul(fed.feed(Tensor::ones({size, size})), gg::transpose(w));
    const gg::Executor executor(fed.graph);
    const auto check_weight = [&](double weight) {
      check_close(executor.run({y}, fed.feeds)[0],
                  Tensor::full({size, size}, weight * static_cast<double>(size)));
    };
    check_weight(1);
    w.set_value(Tensor::full({size, size}, 2));
    check_weight(2);
    gg::eval(gg::assign(w, w + 1));
    check_weight(3);
    gg::Trainer(gg::sum(w), gg::Sgd{.learning_rate = 4}).step();
    check_weight(-1);
  }
}

TEST_CASE("many threads share an executor and never see a partial training step", "[concurrency]") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", 1, 3});
  const Variable w = graph.parameter("w", Tensor::ones({1, 1, 2}));
  const Variable up = graph.parameter("up", Tensor::zeros({20'000}));
  const Variable down = graph.parameter("down", Tensor::zeros({20'000}));
  const Variables fetches{gg::conv(x, w), gg::max(gg::abs(up + down))};
  gg::Trainer trainer(gg::sum(down - up), gg::Sgd{.learning_rate = 1},
                      {.executor = {.threads = 1}});
  const gg::Executor executor(graph);
  std::atomic<int> mismatch_count = 0;
  const auto serve = [&](float scale, int runs) {
    for (int run = 0; run < runs; ++run) {
      const std::vector<Tensor> results = executor.run(
          fetches, {{x, stack_copies(f32({scale, 2 * scale, 3 * scale}, {{1, 3}}), 1 + run % 3)}});
      if (results[0].to_vector<float>()[0] != 3 * scale ||
          results[0].to_vector<float>().back() != 5 * scale || results[1].item<float>() != 0)
        ++mismatch_count;
    }
  };
  std::thread(serve, 1, 3).join();  // The thread that made the plans has exited.
  {
    std::vector<std::jthread> servers;
    for (const float scale : {1.0F, 10.0F, 100.0F, 1000.0F}) servers.emplace_back(serve, scale, 60);
    for (int step = 0; step < 200; ++step) trainer.step();
  }
  CHECK(mismatch_count == 0);
  CHECK(up.value().to_vector<float>()[0] == 200);
}

TEST_CASE("runs inside an OpenMP region finish, and preserve its settings") {
  FedGraph fed;
  const Variable w = fed.graph.parameter("w", Tensor::ones({32, 16, 2, 2}));
  const Variable gradient =
      gg::gradients(gg::conv(fed.feed(Tensor::ones({8, 16, 11, 11})), w), {w})[0];
  const gg::Executor executor(fed.graph, {.threads = 3});
  const int threads = omp_get_max_threads();
  std::array<Tensor, 3> results{executor.run({gradient}, fed.feeds)[0]};
  CHECK(omp_get_max_threads() == threads);
#pragma omp parallel for num_threads(2)
  for (int i = 1; i < 3; ++i) results[i] = executor.run({gradient}, fed.feeds)[0];
  for (const Tensor& result : results) check_close(result, Tensor::full(w.shape(), 800));
}

TEST_CASE("a plan names its kernels, and a profile times them") {
  FedGraph fed;
  // With so few rows, the matmul runs on oneDNN on every x86 CPU with AVX2.
  const Variable a = fed.feed(Tensor::ones({32, 4096}));
  const Variable y = gg::tanh(gg::matmul(a, fed.feed(Tensor::ones({4096, 4096})))) + 1;
  const gg::Executor executor(fed.graph, {.threads = 2});
  const gg::PlanSummary plan = executor.plan({y}, fed.feeds);
  for (const char* phrase : {"matmul", "oneDNN ", "fused loop", "2 threads", "tanh", "arena: "}) {
    INFO(phrase << " in " << plan.text);
    CHECK(plan.text.find(phrase) != std::string::npos);
  }
  CHECK(gg::Executor(fed.graph, {.threads = 1}).plan({y}, fed.feeds).text.find("threads") ==
        std::string::npos);

  const gg::Profile profile = executor.profile({y}, fed.feeds);
  CHECK(profile.events.size() == 2);
  CHECK(profile.table().find("matmul") != std::string::npos);
  CHECK(profile.chrome_trace().starts_with(
      "{\"traceEvents\": [\n{\"name\": \"matmul\", \"ph\": \"X\""));
}

TEST_CASE("attention's memory is linear in the sequence's length") {
  const auto get_arena_bytes = [](std::int64_t length) {
    FedGraph fed;
    const Variables in{fed.feed(Tensor::zeros({1, 2, length, 16})),
                       fed.feed(Tensor::zeros({1, 2, length, 16})),
                       fed.feed(Tensor::zeros({1, 2, length, 16}))};
    return gg::Executor(fed.graph, {.threads = 2})
        .plan(gg::gradients(gg::square(gg::attention(in[0], in[1], in[2], {.causal = true})), in),
              fed.feeds)
        .arena_bytes;
  };
  CHECK(get_arena_bytes(32'768) < 9 * get_arena_bytes(4096));
}
