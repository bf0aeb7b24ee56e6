// The linearized residuals of `minimize_least_squares`, and the steps that they give. Not
// installed.
#pragma once

#include "executor/executor.h"
#include "training/optimizers/flat_vector.h"

namespace gradgraph::minimization {

/// |r + J step|^2, reduced by an orthogonal transformation to as many rows as it has columns.
struct LinearModel {
  LinearModel() = default;
  /// `factor` is the f64 R factor of J with r as an additional column.
  LinearModel(const Tensor& factor, std::int64_t count);

  bool is_finite() const;
  /// How much the step lowers the squared norm.
  double predict_decrease(const Vector& step) const;

  std::vector<Vector> columns;
  Vector residuals;
  Vector column_norms;
  /// J^T r.
  Vector gradient;
  std::int64_t residual_count = 0;
};

/// The singular value decomposition of a model whose columns are divided by scales.
class ScaledSvd {
 public:
  /// Decomposes matrices of one size.
  class Solver {
   public:
    /// `epsilon` is the relative error of the Jacobian's elements.
    Solver(std::size_t parameter_count, double epsilon);
    /// A parameter whose scale is 0 is held fixed.
    ScaledSvd decompose(const LinearModel& model, const Vector& scales) const;

   private:
    double epsilon_;
    Variable matrix_;
    Variables factors_;
    Executor executor_;
  };

  /// The decrease that the Gauss-Newton step predicts.
  double get_max_decrease() const { return dot(projections_, projections_); }
  /// The step that minimizes the model, among those whose scaled norm is at most about `radius`.
  Vector compute_step(double radius) const;
  /// `variance` times inverse(J^T J), row by row. Elements that J does not determine are infinite.
  Vector compute_covariance(double variance) const;

 private:
  Vector scales_;
  /// All right singular vectors. The other two lists stop at the numerical rank.
  std::vector<Vector> right_vectors_;
  Vector singular_values_;
  /// Of the residuals on the left singular vectors.
  Vector projections_;
};

}  // namespace gradgraph::minimization
