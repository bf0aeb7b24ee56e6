// Metrics and predictions that are gathered batch by batch.
#include "references.h"

using gg::ErrorCode;
namespace metrics = gg::metrics;

namespace {

/// Example i is the sequence 1, ..., lengths[i], padded with `padding` to the longest of its batch.
gg::Dataset make_sequences(const Variable& x, const gg::Integers& lengths, double padding) {
  return {std::ssize(lengths), [=](const gg::BatchRequest& request) {
            std::int64_t max_length = 0;
            for (const std::int64_t example : request.examples)
              max_length = std::max(max_length, lengths[example]);
            Numbers values;
            for (const std::int64_t example : request.examples) {
              for (std::int64_t i = 1; i <= max_length; ++i)
                values.push_back(i <= lengths[example] ? static_cast<double>(i) : padding);
            }
            return gg::Feeds{{x, f64(values, {{request.examples.size(), max_length}})}};
          }};
}

}  // namespace

TEST_CASE("predict pads ragged batches to the longest") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {"batch", "length"});
  const gg::Dataset data = make_sequences(x, {1, 2, 2, 2, 3, 1, 2}, 0);
  check_close(gg::predict(x, data, {.batch_size = 2}),
              f64({1, 0, 0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2, 3, 1, 0, 0, 1, 2, 0}, {{7, 3}}));
  const Variable products = gg::expand_dims(x, 1) * gg::expand_dims(x, 2);
  const std::vector<Tensor> results = gg::predict_all(
      {products, gg::sum(x, 1)}, make_sequences(x, {1, 2, 0}, 0), {.batch_size = 1, .padding = -1});
  check_close(results[0], f64({1, -1, -1, -1, 1, 2, 2, 4, -1, -1, -1, -1}, {{3, 2, 2}}));
  check_close(results[1], f64({1, 3, 0}));
  Numbers sums;
  gg::predict_batches(
      {gg::sum(x)}, data,
      [&](const std::vector<Tensor>& values) { sums.push_back(values[0].item<double>()); },
      {.batch_size = 2});
  check_numbers(sums, {4, 6, 7, 3});
}

TEST_CASE("classification accumulates batch by batch") {
  // Of the 6 pairs of a positive and a negative, 4 are in order and one is a tie.
  const Tensor scores = f64({0.1, 0.4, 0.3, 0.9, 0.4, 0.8});
  const Tensor labels = i64({0, 0, 1, -100, 1, 1});
  for (const bool computes_areas : {true, false}) {
    metrics::ClassificationAccumulator accumulator({.compute_areas = computes_areas});
    check_error(ErrorCode::invalid_argument, {"no examples"}, [&] { accumulator.get_result(); });
    for (const auto& [begin, end] : {std::pair{0, 3}, {3, 4}, {4, 4}, {4, 6}})
      accumulator.add_batch(scores.rows(begin, end), labels.rows(begin, end));
    check_error(ErrorCode::out_of_range, {"example 7"},
                [&] { accumulator.add_batch(f32({0.5, 0.5}), i64({0, 2})); });
    check_error(ErrorCode::shape_mismatch, {"3 classes"},
                [&] { accumulator.add_batch(f32({1, 0, 0}, {{1, 3}}), i64({0})); });
    const metrics::Classification result = accumulator.get_result();
    check_close(result.confusion_matrix(), i64({2, 0, 2, 1}, {{2, 2}}));
    check_numbers({result.accuracy, result.classes[1].recall, result.classes[1].roc_area},
                  {0.6, 1.0 / 3, computes_areas ? 0.75 : not_a_number});
  }
}

TEST_CASE("regression accumulates batch by batch") {
  // The columns have squared deviations of 8 and 0, and squared errors of 2 and 0.
  const Tensor targets = f64({1e9 + 1, 0.1, 1e9 + 3, 0.1, 1e9 + 5, 0.1}, {{3, 2}});
  const Tensor predictions = f64({1e9 + 2, 0.1, 1e9 + 3, 0.1, 1e9 + 4, 0.1}, {{3, 2}});
  metrics::RegressionAccumulator accumulator;
  check_error(ErrorCode::invalid_argument, {"no examples"}, [&] { accumulator.get_result(); });
  accumulator.add_batch(predictions.rows(0, 1), targets.rows(0, 1));
  accumulator.add_batch(predictions.rows(1, 3), targets.rows(1, 3));
  const metrics::Regression result = accumulator.get_result();
  check_numbers({result.mean_squared_error, result.mean_absolute_error, result.largest_error,
                 result.r_squared},
                {1.0 / 3, 1.0 / 3, 1, 0.875}, {.relative = 1e-12});
}

TEST_CASE("metrics take ragged batches, and add no padding of their own") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {"batch", "length"});
  const metrics::Regression errors =
      metrics::regression(2 * x, x, make_sequences(x, {1, 3}, 0), {.batch_size = 1});
  check_numbers({errors.mean_absolute_error, errors.r_squared}, {7.0 / 4, not_a_number});
  const Variable scores = gg::softmax(gg::expand_dims(x, -1) * graph.constant(f64({0, 1, 0, 0})));
  const metrics::Classification result =
      metrics::classification(scores, x, make_sequences(x, {1, 3, 2}, -100), {}, {.batch_size = 2});
  CHECK(result.macro.support == 6);
  CHECK(result.accuracy == 0.5);
}
