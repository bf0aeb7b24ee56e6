#include "training/optimizers/linear_model.h"

#include <limits>

#include "ops/decomposition.h"

namespace gradgraph::minimization {
namespace {

/// The columns of an f64 matrix, padded with zeros to `length`.
std::vector<Vector> read_columns(const Tensor& matrix, std::size_t length) {
  const std::span<const double> values = matrix.values<double>();
  std::vector<Vector> columns(matrix.shape()[1].size(), Vector(length));
  for (std::size_t i = 0; i < values.size(); ++i)
    columns[i % columns.size()][i / columns.size()] = values[i];
  return columns;
}

}  // namespace

LinearModel::LinearModel(const Tensor& factor, std::int64_t count)
    : columns(read_columns(factor, factor.shape()[1].size())), residual_count(count) {
  residuals = std::move(columns.back());
  columns.pop_back();
  for (const Vector& column : columns) {
    column_norms.push_back(std::sqrt(dot(column, column)));
    gradient.push_back(dot(column, residuals));
  }
}

bool LinearModel::is_finite() const {
  return are_all_finite(column_norms) && are_all_finite(gradient);
}

double LinearModel::predict_decrease(const Vector& step) const {
  Vector change(residuals.size());
  for (std::size_t i = 0; i < step.size(); ++i)
    change = add_scaled(std::move(change), step[i], columns[i]);
  return -dot(change, add_scaled(change, 2, residuals));
}

ScaledSvd::Solver::Solver(std::size_t parameter_count, double epsilon)
    : epsilon_(epsilon),
      matrix_(Graph().placeholder("matrix", DType::f64, {parameter_count + 1, parameter_count})),
      executor_(matrix_.graph()) {
  const auto [u, values, v] = svd(matrix_);
  factors_ = {u, values, v};
}

ScaledSvd ScaledSvd::Solver::decompose(const LinearModel& model, const Vector& scales) const {
  const std::size_t size = scales.size();
  Vector matrix((size + 1) * size);
  for (std::size_t i = 0; i < matrix.size(); ++i) {
    if (scales[i % size] > 0) matrix[i] = model.columns[i % size][i / size] / scales[i % size];
  }
  const std::vector<Tensor> factors =
      executor_.run(factors_, {Feed{matrix_, Tensor::borrow(matrix, matrix_.shape())}});
  const std::vector<Vector> left_vectors = read_columns(factors[0], size + 1);
  const std::span<const double> values = factors[1].values<double>();
  const double factorization_error =
      std::numeric_limits<double>::epsilon() *
      (static_cast<double>(size) + std::sqrt(static_cast<double>(model.residual_count)));
  ScaledSvd result;
  result.scales_ = scales;
  result.right_vectors_ = read_columns(factors[2], size);
  for (std::size_t i = 0; i < size && values[i] > (2 * epsilon_ + factorization_error) * values[0];
       ++i) {
    result.singular_values_.push_back(values[i]);
    result.projections_.push_back(dot(left_vectors[i], model.residuals));
  }
  return result;
}

// Newton's method on 1 / norm(damping), which is nearly linear, and converges from below.
Vector ScaledSvd::compute_step(double radius) const {
  constexpr int max_iterations = 50;
  constexpr double radius_tolerance = 0.01;
  Vector coordinates(singular_values_.size());
  double damping = 0;
  for (int iteration = 0; iteration < max_iterations; ++iteration) {
    double slope = 0;
    for (std::size_t i = 0; i < coordinates.size(); ++i) {
      const double curvature = singular_values_[i] * singular_values_[i] + damping;
      coordinates[i] = -singular_values_[i] * projections_[i] / curvature;
      slope += coordinates[i] * coordinates[i] / curvature;
    }
    const double squared_norm = dot(coordinates, coordinates);
    const double excess = std::sqrt(squared_norm) / radius - 1;
    if (!(excess > radius_tolerance)) break;
    damping += excess * squared_norm / slope;
  }
  Vector step(scales_.size());
  for (std::size_t i = 0; i < coordinates.size(); ++i)
    step = add_scaled(std::move(step), coordinates[i], right_vectors_[i]);
  for (std::size_t i = 0; i < step.size(); ++i) step[i] = scales_[i] > 0 ? step[i] / scales_[i] : 0;
  return step;
}

Vector ScaledSvd::compute_covariance(double variance) const {
  // A smaller component in the null space is rounding error.
  constexpr double min_null_component = 1e-5;
  const std::size_t size = scales_.size();
  const std::size_t rank = singular_values_.size();
  std::vector<Vector> rows(size, Vector(rank));
  std::vector<bool> is_determined(size, std::isfinite(variance));
  for (std::size_t i = 0; i < size; ++i) {
    for (std::size_t k = 0; k < rank; ++k)
      rows[i][k] = right_vectors_[k][i] / (singular_values_[k] * scales_[i]);
    for (std::size_t k = rank; k < size; ++k)
      if (std::abs(right_vectors_[k][i]) > min_null_component) is_determined[i] = false;
  }
  Vector covariance;
  for (std::size_t i = 0; i < size; ++i) {
    for (std::size_t j = 0; j < size; ++j) {
      covariance.push_back(is_determined[i] && is_determined[j]
                               ? variance * dot(rows[i], rows[j])
                               : std::numeric_limits<double>::infinity());
    }
  }
  return covariance;
}

}  // namespace gradgraph::minimization
