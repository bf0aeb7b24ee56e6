#include <absl/strings/str_format.h>

#include <cmath>

#include "base/fail.h"
#include "graph/pairs.h"
#include "training/evaluation/metrics.h"

namespace gradgraph::metrics {

void RegressionAccumulator::add_batch(const Tensor& predictions, const Tensor& targets) {
  if (predictions.shape() != targets.shape()) {
    fail(ErrorCode::shape_mismatch, "the predictions are ", predictions.type(),
         " but the targets are ", targets.type());
  }
  if (targets.shape().rank() == 0)
    fail(ErrorCode::invalid_argument, "there are no examples in ", targets.type());
  if (targets.element_count() == 0) return;
  Integers row_sizes = targets.shape().sizes();
  row_sizes.erase(row_sizes.begin());
  if (row_count_ == 0 || row_sizes != row_sizes_) {
    std::vector<Column> columns;
    for (const double first : targets.rows(0, 1).to_vector<double>()) columns.push_back({first});
    columns_ = std::move(columns);
    row_sizes_ = std::move(row_sizes);
    is_ragged_ = row_count_ > 0;
  }

  // Welford's update of each column's mean and squared deviations.
  auto column = columns_.end();
  double row_weight = 0;
  for_each_pair(predictions, targets, [&](double prediction, double target) {
    if (column == columns_.end()) {
      column = columns_.begin();
      row_weight = 1 / static_cast<double>(++row_count_);
    }
    const double offset = target - column->first;
    const double deviation = offset - column->mean_offset;
    column->mean_offset += deviation * row_weight;
    column->squared_deviations += deviation * (offset - column->mean_offset);
    const double error = std::abs(prediction - target);
    column->squared_errors += error * error;
    ++column;
    squared_errors_ += error * error;
    absolute_errors_ += error;
    if (error > largest_error_ || std::isnan(error)) largest_error_ = error;
  });
  element_count_ += targets.element_count();
}

Regression RegressionAccumulator::get_result() const {
  if (element_count_ == 0) fail(ErrorCode::invalid_argument, "there are no examples");
  Regression result;
  result.mean_squared_error = squared_errors_ / static_cast<double>(element_count_);
  result.root_mean_squared_error = std::sqrt(result.mean_squared_error);
  result.mean_absolute_error = absolute_errors_ / static_cast<double>(element_count_);
  result.largest_error = largest_error_;
  for (const Column& column : columns_) {
    if (column.squared_deviations == 0 && column.squared_errors > 0) continue;
    result.r_squared +=
        column.squared_errors == 0 ? 1 : 1 - column.squared_errors / column.squared_deviations;
  }
  result.r_squared =
      is_ragged_ ? std::nan("") : result.r_squared / static_cast<double>(columns_.size());
  return result;
}

Regression regression(const Tensor& predictions, const Tensor& targets) {
  RegressionAccumulator accumulator;
  accumulator.add_batch(predictions, targets);
  return accumulator.get_result();
}

Regression regression(const Variable& predictions, const Variable& targets, const Dataset& data,
                      const PredictOptions& run) {
  RegressionAccumulator accumulator;
  predict_batches(
      {predictions, targets}, data,
      [&](const std::vector<Tensor>& values) { accumulator.add_batch(values[0], values[1]); }, run);
  return accumulator.get_result();
}

std::string to_string(const Regression& result) {
  return absl::StrFormat("MSE %.6g, RMSE %.6g, MAE %.6g, largest error %.6g, R squared %.6g\n",
                         result.mean_squared_error, result.root_mean_squared_error,
                         result.mean_absolute_error, result.largest_error, result.r_squared);
}

}  // namespace gradgraph::metrics
