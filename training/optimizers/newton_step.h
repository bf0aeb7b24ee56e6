// The Newton step, by which `minimize` measures the distance to a minimum. Not installed.
#pragma once

#include "training/optimizers/line_search.h"

namespace gradgraph::minimization {

/// Up to this many parameters the Hessian is formed and diagonalized, which is robust to any
/// scaling. Larger systems are solved by conjugate gradients.
inline constexpr std::size_t max_dense_size = 100;

struct NewtonStep {
  /// A descent direction: each curvature counts by its absolute value.
  Vector direction;
  /// The decrease of the loss that the quadratic model predicts for `direction`.
  double predicted_decrease = 0;
  /// The sum of |H[i, i]| * x[i]^2. Changing each x[i] by a fraction f changes the loss by about
  /// f^2 times this.
  double sensitivity = 0;
  /// The most negative curvature found, as a fraction of the largest, and a direction that has it.
  double negative_curvature = 0;
  Vector negative_direction{};
  /// The indices of the parameters whose second derivative is exactly 0, if the Hessian was formed.
  std::vector<std::size_t> flat_indices{};
  /// Whether the linear system was solved, so that `predicted_decrease` is not an underestimate.
  bool is_solved = false;
};

using HessianProduct = absl::FunctionRef<Vector(const Vector&)>;

/// Conjugate gradients take at most `max_products` iterations.
NewtonStep compute_newton_step(HessianProduct multiply_hessian, const Point& point,
                               std::int64_t max_products);

}  // namespace gradgraph::minimization
