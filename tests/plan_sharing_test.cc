// The plans of one executor share their arena and their run-invariant values.

#include <malloc.h>

#include <thread>

#include "support.h"

namespace {

std::int64_t get_allocated_bytes() {
  const struct mallinfo2 info = mallinfo2();
  return static_cast<std::int64_t>(info.uordblks + info.hblkhd);
}

/// Two frozen layers with 16 MB of weights, which plans pack, and a scale that they fold.
struct FrozenModel {
  static constexpr std::int64_t width = 1024;

  Tensor run(const gg::Executor& executor, std::int64_t row_count) const {
    return executor.run({y}, {{x, Tensor::ones({row_count, width})}})[0];
  }

  Graph graph;
  Variable x = graph.placeholder("x", DType::f32, {"rows", width});
  Variable first = graph.parameter("first", Tensor::full({width, 2 * width}, 0x1p-10));
  Variable second = graph.parameter("second", Tensor::full({2 * width, width}, 0x1p-11));
  /// 3 for each row of ones.
  Variable y = gg::mean(gg::matmul(gg::relu(gg::matmul(x, first)), second * 3));
};

TEST_CASE("memory for many shapes stays near that of the largest") {
  const FrozenModel model;
  const auto measure = [&](std::int64_t first_row_count) {
    const std::int64_t before = get_allocated_bytes();
    const gg::Executor executor(model.graph);
    for (std::int64_t rows = first_row_count; rows <= 400; rows += 16)
      CHECK(model.run(executor, rows).item<float>() == 3);
    return get_allocated_bytes() - before;
  };
  measure(16);  // Fills oneDNN's cache, which is the process's.
  const std::int64_t largest_alone = measure(400);
  // The cache may keep 15% and 8 MB for other shapes, and huge pages round each buffer up to 2 MB.
  CHECK(measure(16) <= largest_alone * 6 / 5 + (12 << 20));
}

TEST_CASE("every plan sees a change to a parameter whose packed copy they share") {
  const FrozenModel model;
  const gg::Executor executor(model.graph, {.check_memory = true});
  const auto check_all_plans = [&](float expected) {
    for (const std::int64_t rows : {1, 3, 40, 3})
      CHECK(model.run(executor, rows).item<float>() == expected);
  };
  check_all_plans(3);
  model.second.set_value(Tensor::full(model.second.shape(), 0x1p-10));
  check_all_plans(6);
  executor.run({gg::assign(model.first, model.first * 4)});
  check_all_plans(24);
}

TEST_CASE("a value is computed again only when one of its own parameters has changed") {
  static int call_count = 0;
  static const gg::DifferentialFunction counted{
      .name = "counted_copy",
      .infer = [](const gg::Node& node) { return gg::TensorTypes{node.inputs[0].type()}; },
      .kernel =
          [](const gg::KernelCall& call) {
            ++call_count;
            std::ranges::copy(call.input<float>(0), call.output<float>().begin());
          }};
  FedGraph fed;
  const Variable frozen = fed.graph.parameter("frozen", f32({2}));
  const Variable trained = fed.graph.parameter("trained", f32({1}));
  const Variable y = gg::add_node(counted, {frozen})[0] * fed.feed(f32({10})) + trained;
  const gg::Executor executor(fed.graph);
  for (const double value : {1, 2, 3}) {
    trained.set_value(f32({value}));
    check_close(executor.run({y}, fed.feeds)[0], f32({20 + value}));
  }
  CHECK(call_count == 1);
  frozen.set_value(f32({4}));
  check_close(executor.run({y}, fed.feeds)[0], f32({43}));
  CHECK(call_count == 2);
}

TEST_CASE("a memory limit bounds all of an executor's plans together") {
  constexpr std::int64_t count = 1 << 20;
  constexpr std::int64_t limit = 14 << 20;
  FedGraph fed;
  const Variable w = fed.graph.parameter("w", Tensor::ones({count}));
  const Variable x = fed.feed(Tensor::ones({count}));
  const std::int64_t before = get_allocated_bytes();
  const gg::Executor executor(fed.graph, {.optimize = false, .memory_limit = limit});
  // Each plan folds 4 MB of its own.
  for (int factor = 2; factor < 12; ++factor)
    CHECK(executor.run({gg::max(x * (w * factor))}, fed.feeds)[0].item<float>() == factor);
  // Three buffers fit the limit, and aligning each to a huge page takes up to 2 MB of addresses.
  CHECK(get_allocated_bytes() - before <= limit + 3 * (2 << 20));
}

TEST_CASE("threads share packed weights across shapes", "[concurrency]") {
  const FrozenModel model;
  const gg::Executor executor(model.graph, {.threads = 1});
  std::array<float, 4> totals{};
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < std::ssize(totals); ++i) {
      threads.emplace_back([&, i] {
        for (int run = 0; run < 4; ++run)
          totals.at(i) += model.run(executor, 1 + (i + run) % 3).item<float>();
      });
    }
  }
  CHECK(totals == std::array<float, 4>{12, 12, 12, 12});
}

}  // namespace
