// Several batches give the loss, the metrics and the gradient of their union.

#include <map>

#include "references.h"

using gg::ErrorCode;
using gg::Reduction;

namespace {

constexpr gg::Progress silent = gg::Progress::silent;

/// Twelve examples with three targets each. The mask hides all of the first four.
struct Problem {
  explicit Problem(const gg::Dim& batch)
      : x(graph.placeholder("x", DType::f64, {batch, 3})),
        mask(graph.placeholder("mask", DType::f64, {batch, 3})) {
    Numbers weights(36);
    for (std::size_t i = 12; i < weights.size(); ++i)
      weights[i] = static_cast<double>(i * i % 5 % 3);
    data = {{x, make_random_tensor({12, 3}, 1)}, {mask, f64(weights, {{12, 3}})}};
  }

  Variable build_errors() const { return gg::square(x * w - 1); }
  Variable build_loss(Reduction reduction) const {
    return gg::mean_squared_error(x * w, gg::ones_like(x), {reduction, mask});
  }

  Graph graph;
  Variable x;
  Variable mask;
  Variable w = graph.parameter("w", f64({0.5, -1, 2}));
  gg::Feeds data;
};

using BuildLoss = std::function<Variable(const Problem&)>;

/// Those that are linear in their reductions over the batch.
const std::map<std::string, BuildLoss>& get_linear_losses() {
  static const std::map<std::string, BuildLoss> losses{
      {"mean", [](const Problem& p) { return p.build_loss(Reduction::mean); }},
      {"sum", [](const Problem& p) { return 0.5 * p.build_loss(Reduction::sum); }},
      {"weighted_mean", [](const Problem& p) { return p.build_loss(Reduction::weighted_mean); }},
      {"nonzero_mean", [](const Problem& p) { return p.build_loss(Reduction::nonzero_mean); }},
      {"ratio",
       [](const Problem& p) {
         return gg::sum(p.build_errors() * p.mask) / gg::maximum(gg::sum(p.mask), 1);
       }},
      {"sum over the count",
       [](const Problem& p) { return gg::sum(p.build_errors()) / gg::reduced_count(p.x); }},
      {"normalized inside the sum",
       [](const Problem& p) { return gg::sum(p.build_errors() / gg::reduced_count(p.x)); }},
      {"four denominators",
       [](const Problem& p) {
         return 3 * (p.build_loss(Reduction::weighted_mean) - gg::mean(gg::sin(p.x * p.w))) +
                p.build_loss(Reduction::nonzero_mean) + gg::sum(p.build_errors()) +
                gg::l2_loss(p.w);
       }},
  };
  return losses;
}

/// Compares the history at this batch size with one run on all the data.
void check_history(const BuildLoss& build, const gg::Dim& batch, std::int64_t batch_size,
                   double expected) {
  const Problem problem(batch);
  const Variable loss = build(problem);
  const gg::History history = gg::Trainer(loss, gg::Sgd{0})
                                  .fit(problem.data, {.batch_size = batch_size,
                                                      .shuffle = false,
                                                      .validation = problem.data,
                                                      .metrics = {build(problem).named("metric")},
                                                      .progress = silent});
  for (const char* name : {"loss", "metric", "validation_loss", "validation_metric"})
    check_numbers(history[name], {expected}, {.relative = 1e-12});
}

void check_accumulation(const BuildLoss& build, const gg::Dim& batch, std::int64_t batch_size,
                        const Tensor& expected) {
  const Problem problem(batch);
  gg::Trainer trainer(build(problem), gg::Sgd{1},
                      {.accumulate = (12 + batch_size - 1) / batch_size});
  trainer.fit(problem.data, {.batch_size = batch_size, .shuffle = false, .progress = silent});
  check_close(problem.w.value(), expected, {.relative = 1e-12});
}

}  // namespace

TEST_CASE("accumulation weights each batch by its size") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch"});
  const Variable w = graph.parameter("w", f32({0}));
  gg::Trainer trainer(gg::mean(x * w), gg::Sgd{1}, {.accumulate = 2});
  trainer.step({{x, f32({1, 1, 1})}});
  gg::Trainer other(gg::mean(x * w), gg::Sgd{1},
                    {.accumulate = 3});  // It does not change the first.
  trainer.step({{x, f32({9})}});
  check_close(w.value(), f64({-3}));

  // A pending gradient does not outlive a trainer that does not accumulate.
  trainer.step({{x, f32({100})}});
  gg::Trainer(gg::mean(x * w), gg::Sgd{1}).step({{x, f32({1})}});
  for (int step = 0; step < 2; ++step) trainer.step({{x, f32({2})}});
  check_close(w.value(), f64({-6}));
}

TEST_CASE("histories and accumulated gradients are those of one batch") {
  for (const auto& [name, build] : get_linear_losses()) {
    const Problem whole("batch");
    const Variable loss = build(whole);
    const auto expected_loss = gg::eval(loss, whole.data).item<double>();
    const Tensor expected_weights =
        gg::eval(whole.w - gg::gradients(loss, {whole.w})[0], whole.data);
    for (const auto& [batch, batch_size] : {std::pair<gg::Dim, int>("batch", 5), {-1, 2}, {4, 4}}) {
      // With a fixed batch size, nothing shows that a sum runs over examples.
      if (batch.is_known() && (name == "sum" || name == "four denominators")) continue;
      CAPTURE(name, batch_size);
      check_history(build, batch, batch_size, expected_loss);
      check_accumulation(build, batch, batch_size, expected_weights);
    }
  }
}

TEST_CASE("a nonlinear function of means is recorded for the whole epoch") {
  const BuildLoss build = [](const Problem& p) {
    return gg::sqrt(gg::mean(p.build_errors())) * gg::exp(p.build_loss(Reduction::weighted_mean));
  };
  const Problem whole("batch");
  check_history(build, "batch", 5, gg::eval(build(whole), whole.data).item<double>());
}

TEST_CASE("a weighted mean of 1 on a few examples is 1 at any batch size") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch"});
  const Variable weights = graph.placeholder("weights", DType::f32, {"batch"});
  const Variable prediction = x * graph.parameter("w", f32({1}));
  gg::Trainer trainer(
      gg::mean_squared_error(prediction, 2 * x, {Reduction::weighted_mean, weights}), gg::Sgd{0});
  Numbers first_eight(64);
  std::fill_n(first_eight.begin(), 8, 1);
  const gg::Dataset data{{x, Tensor::ones({64})}, {weights, f32(first_eight)}};
  // The user's own ratio is 0 / 0 on most batches.
  const Variable ratio = (gg::sum(weights * x) / gg::sum(weights)).named("ratio");
  for (const int batch_size : {1, 8, 64}) {
    const gg::History history = trainer.fit(
        data,
        {.batch_size = batch_size, .validation = data, .metrics = {ratio}, .progress = silent});
    for (const char* name : {"loss", "validation_loss", "validation_ratio"})
      CHECK(history[name] == Numbers{1});
  }
}

TEST_CASE("means over sequences of different lengths count their elements") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {"batch", "time"});
  const Variable w = graph.parameter("w", f32({1}));
  const gg::Dataset data(2, [&](const gg::BatchRequest& request) {
    return gg::Feeds{{x, request.examples[0] == 0 ? f32({1, 1, 1}, {{1, 3}}) : f32({9}, {{1, 1}})}};
  });
  gg::Trainer trainer(gg::mean(x * w), gg::Sgd{1}, {.accumulate = 2});
  CHECK(trainer.fit(data, {.batch_size = 1, .progress = silent}).losses == Numbers{3});
  check_close(w.value(), f64({-2}));
}

TEST_CASE("ignore_index excludes an example from the sum and the count") {
  FedGraph fed;
  // The classes have the probabilities 1/4 and 3/4.
  const double log3 = std::log(3);
  const Variable logits = fed.feed(f64({0, log3, not_a_number, 0, 0, log3}, {{3, 2}}));
  const Variable labels = fed.feed(i64({0, -100, 1}));
  const Variable weights = fed.feed(f64({2, 5, 0}));
  const double first = std::log(4);
  const double last = std::log(4.0 / 3);
  const auto check = [&](const gg::LossOptions& options, double expected) {
    fed.check(gg::softmax_cross_entropy(logits, labels, options), Tensor::scalar(expected));
  };
  check({.ignore_index = -100}, (first + last) / 2);
  check({.reduction = Reduction::sum, .ignore_index = -100}, first + last);
  check({.weights = weights, .ignore_index = -100}, first);
  check({.reduction = Reduction::weighted_mean, .weights = weights, .ignore_index = -100}, first);
  check({.reduction = Reduction::nonzero_mean, .weights = weights, .ignore_index = -100},
        2 * first);
  check({.label_smoothing = 1, .ignore_index = -100}, (first + last) / 2);
  check({.reduction = Reduction::weighted_mean, .weights = fed.feed(f64({1, 0, 1}))},
        (first + last) / 2);
  fed.check(
      gg::gradients(gg::softmax_cross_entropy(logits, labels, {.ignore_index = -100}), {logits})[0],
      f64({-0.375, 0.375, 0, 0, 0.125, -0.125}, {{3, 2}}));
  fed.check(gg::metrics::accuracy(logits, labels), Tensor::scalar(0.5));

  const Variable bytes = fed.feed(i64({255, 255, 255}).cast(DType::u8));
  fed.check(gg::softmax_cross_entropy(logits, bytes, {.ignore_index = 255}), Tensor::scalar(0.0));
  fed.check(gg::sigmoid_cross_entropy(fed.feed(f64({log3, 7})), fed.feed(f64({0, -100})),
                                      {.ignore_index = -100}),
            Tensor::scalar(first));
  check_error(ErrorCode::out_of_range, {"index -100"},
              [&] { fed.eval(gg::softmax_cross_entropy(logits, labels, {.weights = weights})); });
  check_error(ErrorCode::dtype_mismatch, {"integer labels"},
              [&] { gg::softmax_cross_entropy(logits, logits, {.ignore_index = 0}); });
  check_error(ErrorCode::invalid_argument, {"ignore_index"},
              [&] { gg::mean_squared_error(logits, logits, {.ignore_index = 0}); });
}
