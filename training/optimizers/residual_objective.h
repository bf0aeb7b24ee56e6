// Residuals as a function of one vector, for `minimize_least_squares`. Not installed.
#pragma once

#include "training/optimizers/least_squares.h"
#include "training/optimizers/linear_model.h"

namespace gradgraph::minimization {

class ResidualObjective {
 public:
  ResidualObjective(const Variable& residuals, Feeds feeds, const LeastSquaresOptions& options);

  const FlatObjective& get_parameters() const { return parameters_; }

  /// Both set the parameters first.
  double compute_loss(const Vector& values) const;
  /// Its squared norm has the gradient of the loss.
  LinearModel linearize(const Vector& values) const;

 private:
  Variable loss_;
  FlatObjective parameters_;
  /// The R factor of the Jacobian with the residuals as its last column, and their number.
  Variables model_fetches_;
  Feeds feeds_;
  Executor executor_;
};

}  // namespace gradgraph::minimization
