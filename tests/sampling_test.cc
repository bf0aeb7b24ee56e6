// Random ops: their distributions, and what a draw depends on.
#include <cmath>
#include <numbers>
#include <set>

#include "support.h"

namespace {

using gg::ErrorCode;
constexpr gg::RunOptions training{.mode = gg::Mode::training};

Numbers draw_sample(const Variable& variable, const gg::ExecutorOptions& options = {}) {
  return gg::Executor(variable.graph(), options)
      .run({variable}, {}, training)[0]
      .to_vector<double>();
}

TEST_CASE("uniform draws are Threefry's bits") {
  // JAX's threefry_2x32 for the key (0x13198a2e, 0x03707344) and the counters (row, column).
  constexpr std::array<std::uint64_t, 4> words{0x41485429d158445a, 0xd1d7b3101a231911,
                                               0x916a90d00fc5db96, 0x610b14e5226ddd7a};
  for_each_instruction_set([&] {
    FedGraph fed;
    const Variable key = fed.feed(Tensor::scalar(std::uint64_t{0x0370734413198a2e}));
    for (const auto [dtype, bits] : {std::pair(DType::f32, 23), {DType::f64, 52}}) {
      Numbers expected;
      for (const std::uint64_t word : words)
        expected.push_back(std::ldexp(static_cast<double>(word >> (64 - bits)), -bits));
      fed.check(gg::call_op("random_uniform", {key, fed.graph.constant(i64({2, 2}))},
                            {{"dtype", dtype}})[0],
                f64(expected, {{2, 2}}), {.relative = 0});
    }
  });
}

TEST_CASE("draws follow their distributions") {
  constexpr int count = 200'000;
  // By the Dvoretzky-Kiefer-Wolfowitz inequality, a correct sampler fails with probability 1e-6.
  const double tolerance = std::sqrt(std::log(2 / 1e-6) / (2 * count));
  const auto normal = [](double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; };
  const auto check = [&](const Variable& sample,
                         const std::function<double(double)>& distribution) {
    Numbers values = draw_sample(sample);
    std::ranges::sort(values);
    double max_error = 0;
    for (int i = 0; i < count; ++i) {
      if (i + 1 == count || values[i] != values[i + 1])
        max_error = std::max(max_error, std::abs(distribution(values[i]) - (i + 1.0) / count));
    }
    CHECK(max_error < tolerance);
  };
  for (const DType dtype : {DType::f32, DType::f64}) {
    Graph graph;
    const gg::Like like(graph, {400, count / 400}, dtype);
    check(gg::random_uniform(like, -1, 3), [](double x) { return (x + 1) / 4; });
    check(gg::random_normal(like, 2, 3), [&](double x) { return normal((x - 2) / 3); });
    check(gg::random_truncated_normal(like, 1, 2),
          [&](double x) { return (normal((x - 1) / 2) - normal(-2)) / (normal(2) - normal(-2)); });
    check(gg::random_log_normal(like, 1, 0.5),
          [&](double x) { return normal((std::log(x) - 1) / 0.5); });
    check(gg::random_exponential(like, 4), [](double x) { return -std::expm1(-4 * x); });
    check(gg::random_bernoulli(like, 0.3), [](double x) { return x == 0 ? 0.7 : 1; });
    check(gg::random_binomial(like, 3, 0.25),
          [](double x) { return std::array{27, 54, 63, 64}.at(static_cast<int>(x)) / 64.0; });
    check(gg::random_integers(like, -2, 3), [](double x) { return (x + 3) / 5; });
    const Variable logits = gg::log(graph.constant(f64({1, 0, 3}).cast(dtype)));
    check(gg::random_categorical(gg::broadcast_to(logits, {count, 3})), [](double x) {
      return x == 0 ? 0.25 : x == 2 ? 1 : -1;
    });
  }
  Graph graph;
  CHECK(draw_sample(gg::random_binomial({graph, {2}, DType::i32}, 7, 1)) == Numbers{7, 7});
  CHECK(draw_sample(gg::random_binomial({graph, {2}}, 7, 0)) == Numbers{0, 0});
  const Variable crop = gg::random_crop(graph.constant(f64({0, 1, 2, 3, 4, 5}, {{2, 3}})), {1, 2});
  std::set<Numbers> crops;
  for (int i = 0; i < 60; ++i) crops.insert(draw_sample(crop));
  CHECK(crops == std::set<Numbers>{{0, 1}, {1, 2}, {3, 4}, {4, 5}});
}

TEST_CASE("each dropout, step and loop iteration has its own mask, whatever the plan") {
  const auto masks = [](const gg::ExecutorOptions& options) {
    Graph graph;
    const Variable ones = graph.parameter("ones", Tensor::ones({256, 256}));
    const auto in_scan = [&](const Variables&, const Variables&) {
      return gg::ScanResult{{}, {gg::dropout(ones, 0.5)}};
    };
    const Variable scanned = gg::scan(in_scan, {}, {graph.constant(f32({0, 0}))}).outputs[0];
    const Variables looped =
        gg::while_loop([](const Variables& carries) { return carries[2] < 2; },
                       [&](const Variables& carries) {
                         return Variables{gg::dropout(ones, 0.5), carries[0], carries[2] + 1};
                       },
                       {ones, ones, graph.constant(Tensor::scalar(0))});
    Variables fetches{gg::dropout(ones, 0.5),
                      gg::dropout(ones, 0.5),
                      gg::select(scanned, 0, 0),
                      gg::select(scanned, 0, 1),
                      looped[0],
                      looped[1]};
    for (std::size_t i = 0, count = fetches.size(); i < count; ++i)
      fetches.push_back(gg::gradients(fetches[i], {ones})[0]);
    const gg::Executor executor(graph, options);
    std::vector<Numbers> all;
    for (int step = 0; step < 2; ++step) {
      const std::vector<Tensor> values = executor.run(fetches, {}, training);
      for (std::size_t i = 0; i < values.size() / 2; ++i) {
        check_close(values[i + values.size() / 2], values[i]);
        all.push_back(values[i].to_vector<double>());
      }
    }
    check_close(executor.run({scanned})[0], Tensor::ones({2, 256, 256}));
    CHECK(graph["random/draws"].value().item<int>() == 2);
    return all;
  };
  const std::vector<Numbers> all = masks({});
  CHECK(std::set(all.begin(), all.end()).size() == 12);
  CHECK((all == masks({.threads = 1, .optimize = false})));
  CHECK((all == masks({.threads = 3})));
}

TEST_CASE("dropout scales what it keeps, and draws resume after saving") {
  Graph graph(7);
  const Variable ones = graph.constant(Tensor::ones({64}, DType::f64));
  const auto values = [&](double rate) {
    const Numbers all = draw_sample(gg::dropout(ones, rate));
    return std::set(all.begin(), all.end());
  };
  CHECK(values(0) == std::set{1.0});
  CHECK(values(0.25) == std::set{0.0, 4.0 / 3});
  CHECK(values(1) == std::set{0.0});
  check_error(ErrorCode::invalid_argument, {"rate", "1.5"}, [&] { gg::dropout(ones, 1.5); });

  const Variable normal = gg::random_normal(ones).named("normal");
  const Numbers first = gg::eval(normal).to_vector<double>();
  const Graph loaded = save_and_load(graph);
  const Numbers second = gg::eval(normal).to_vector<double>();
  CHECK(first != second);
  CHECK(gg::eval(loaded["normal"]).to_vector<double>() == second);
  check_value(gg::all(gg::random_normal(loaded["normal"]) != loaded["normal"]),
              Tensor::scalar(true));
}

}  // namespace
