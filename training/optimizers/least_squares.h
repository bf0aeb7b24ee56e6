// Nonlinear least squares, by the Levenberg-Marquardt method with a trust region.
#pragma once

#include <limits>
#include <variant>

#include "flat_objective.h"

namespace gradgraph {

/// What a residual r adds to the loss, where s is `loss_scale`. All are r^2 near 0.
enum class ResidualLoss : std::uint8_t {
  squared,
  huber,    ///< 2 s |r| - s^2 beyond s.
  soft_l1,  ///< 2 s^2 (sqrt(1 + (r / s)^2) - 1).
  cauchy,   ///< s^2 log(1 + (r / s)^2).
};

/// Inclusive limits: one number for all elements, or a tensor of the parameter's shape.
struct ParameterBounds {
  Variable parameter;
  std::variant<double, Tensor> lower = -std::numeric_limits<double>::infinity();
  std::variant<double, Tensor> upper = std::numeric_limits<double>::infinity();
};

struct LeastSquaresOptions {
  std::int64_t max_iterations = 2000;
  /// The search ends when a Gauss-Newton step would lower the loss by no more than this fraction of
  /// it, or by less than the rounding error of the graph's dtype.
  double loss_tolerance = 1e-14;
  /// The initial values must lie within them.
  std::vector<ParameterBounds> bounds{};
  ResidualLoss loss = ResidualLoss::squared;
  double loss_scale = 1;
  /// The default is the trainable parameters that the residuals depend on.
  Variables parameters{};
  ExecutorOptions executor{};
};

enum class LeastSquaresStop : std::uint8_t {
  converged,
  iteration_limit,
  /// No lower loss was found, but the point is not a verified minimum: a kink, a plateau or a wrong
  /// gradient.
  stalled,
};

struct LeastSquaresResult {
  /// Whether it stopped at a minimum, within the tolerance.
  bool converged() const { return stop == LeastSquaresStop::converged; }

  LeastSquaresStop stop = LeastSquaresStop::iteration_limit;
  /// The sum over the residuals.
  double loss = 0;
  std::int64_t iterations = 0;
  /// Of the residuals.
  std::int64_t evaluations = 0;
  /// The fitted parameters, and an f64 tensor of each one's shape. The standard error is infinite
  /// for an element that the residuals do not determine.
  Variables parameters{};
  std::vector<Tensor> standard_errors{};
  /// Over the parameters' elements in order: inverse(J^T J) times the residuals' variance. A robust
  /// loss weights both, and bounds are ignored.
  Tensor covariance{};
};

/// Minimizes the loss of `residuals`, which may have any shape, in inference mode. It forms the
/// dense Jacobian. It leaves the best parameters that it found in the graph, or the initial ones if
/// it throws, and backs away from points where a residual is not finite or an op rejects its input.
LeastSquaresResult minimize_least_squares(const Input& residuals, Feeds feeds = {},
                                          const LeastSquaresOptions& options = {});

/// One line: why it stopped, the loss, and the counts.
std::string to_string(const LeastSquaresResult& result);

}  // namespace gradgraph
