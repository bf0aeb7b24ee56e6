// The line search of `minimize`. Not installed.
#pragma once

#include <absl/functional/function_ref.h>

#include "training/optimizers/flat_vector.h"

namespace gradgraph::minimization {

struct Point {
  Vector values;
  Vector gradient;
  /// Infinite if the loss or the gradient is not finite, or cannot be computed.
  double loss = 0;
};

/// A point along `direction` that meets the strong Wolfe conditions, or else the lowest one found,
/// which may be `start`. The first trial is `start + direction`. Losses that differ by less than
/// `loss_noise` count as equal, so that the slope leads the search across a plateau.
Point search_line(absl::FunctionRef<Point(Vector)> evaluate, const Point& start,
                  const Vector& direction, double loss_noise = 0);

}  // namespace gradgraph::minimization
