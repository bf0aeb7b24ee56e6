// Rematerialization under a memory limit, and the chunking of long scans.

#include "bench/deep_models.h"
#include "support.h"

namespace {

namespace layers = gg::layers;
using MakeLoss = std::function<Variable(FedGraph&)>;

struct TrainingResult {
  std::int64_t arena_bytes;
  std::vector<Tensor> parameters;
};

TrainingResult train(const MakeLoss& make_loss, const gg::ExecutorOptions& options) {
  FedGraph fed;
  gg::Trainer trainer(make_loss(fed), gg::Momentum{1e-2}, {.executor = options});
  TrainingResult result{trainer.plan(fed.feeds).arena_bytes, {}};
  for (int step = 0; step < 2; ++step) trainer.step(fed.feeds);
  for (const Variable& parameter : fed.graph.parameters())
    result.parameters.push_back(parameter.value());
  return result;
}

std::int64_t find_min_limit(const MakeLoss& make_loss, int threads) {
  try {
    train(make_loss, {.threads = threads, .memory_limit = 1});
  } catch (const gg::Error& error) {
    const std::string message = error.what();
    REQUIRE(error.code() == gg::ErrorCode::out_of_memory);
    const std::string prefix = "sufficient limit is ";
    return std::stoll(message.substr(message.find(prefix) + prefix.size()));
  }
  FAIL("a limit of one byte was met");
  return 0;
}

/// The minimum limit must be below `fraction` of the unlimited arena, with bit-identical results.
void check_limits(const MakeLoss& make_loss, double fraction) {
  for (const int threads : {1, 3}) {
    CAPTURE(threads);
    const TrainingResult unlimited = train(make_loss, {.threads = threads});
    const std::int64_t min_limit = find_min_limit(make_loss, threads);
    CHECK(static_cast<double>(min_limit) < fraction * static_cast<double>(unlimited.arena_bytes));
    check_error(gg::ErrorCode::out_of_memory, {std::to_string(min_limit)},
                [&] { train(make_loss, {.threads = threads, .memory_limit = min_limit - 1}); });
    for (const std::int64_t limit : {min_limit, (min_limit + unlimited.arena_bytes) / 2}) {
      const TrainingResult limited = train(make_loss, {.threads = threads, .memory_limit = limit});
      CHECK(limited.arena_bytes <= limit);
      CHECK(std::ranges::equal(limited.parameters, unlimited.parameters, have_same_bits));
    }
  }
}

TEST_CASE("a memory limit changes no bit of a transformer with dropout") {
  check_limits(
      [](FedGraph& fed) {
        const Variable ids = fed.feed(gg::init::uniform(0, 64)({DType::i64, {3, 256}}, 1));
        return bench::transformer_loss(ids, ids, 12, 32);
      },
      1.0 / 3);
}

TEST_CASE("a memory limit changes no bit of batch norms and concatenations") {
  check_limits(
      [](FedGraph& fed) {
        Variable x = fed.feed(make_random_tensor({6, 8, 24, 24}, 1, DType::f32));
        for (int i = 0; i < 10; ++i) {
          const std::string name = std::to_string(i);
          const Variable features =
              gg::relu(layers::batch_norm("norm" + name, layers::conv("conv" + name, x, 16)));
          x = layers::conv("mix" + name, gg::concat({x, features}, 1), 16, {.window = 1});
        }
        return gg::mean(gg::tanh(x));
      },
      0.7);
}

TEST_CASE("a long scan can hold memory near the square root of its length") {
  check_limits(
      [](FedGraph& fed) {
        return bench::sequence_loss(fed.feed(make_random_tensor({2503, 8, 4}, 1, DType::f32)), 16);
      },
      0.1);
}

TEST_CASE("long scans give the values and gradients of the plan that does not chunk them") {
  FedGraph fed;
  const Variable x = fed.feed(make_random_tensor({1031, 4, 24}, 1));
  const Variable weights = fed.feed(make_random_tensor({24, 24}, 2)) * 0.2;
  const auto layer = [&](const Variable& input, bool reverse) {
    const auto step = [&](const Variables& state, const Variables& elements) {
      const Variable next =
          gg::tanh(gg::matmul(state[0], weights) + gg::matmul(elements[0], gg::transpose(weights)));
      return gg::ScanResult{{next}, {next}};
    };
    return gg::scan(step, {gg::select(x, 0, 0)}, {input}, {.reverse = reverse}).outputs[0];
  };
  const Variable first = layer(x, false);
  const Variable second = layer(gg::sin(first) + layer(x, true), false);
  for (const Variable& loss :
       {gg::sqrt(gg::sum(gg::square(second))), gg::max(second) + gg::sum(gg::select(first, 0, -1)),
        gg::sum(gg::softmax(gg::transpose(second), -1) * gg::transpose(x)) +
            gg::sum(gg::cumsum(first, 0))}) {
    Variables fetches = gg::gradients(loss, {x, weights});
    fetches.insert(fetches.end(), {loss, second});
    const auto expected = gg::Executor(fed.graph, {.optimize = false}).run(fetches, fed.feeds);
    for (const int threads : {1, 2}) {
      const gg::Executor executor(fed.graph, {.threads = threads});
      CHECK(executor.plan(fetches, fed.feeds).text.find("scan of 32 steps") != std::string::npos);
      const auto actual = executor.run(fetches, fed.feeds);
      for (std::size_t i = 0; i < actual.size(); ++i)
        check_close(actual[i], expected[i], {.fraction_of_max = 1e-11});
    }
  }
}

TEST_CASE("a negative memory limit is refused") {
  check_error(gg::ErrorCode::invalid_argument, {"memory_limit", "-1"},
              [] { return gg::Executor(Graph(), {.memory_limit = -1}); });
}

}  // namespace
