// Resampling one axis with any filter. Not installed.
#pragma once

#include <functional>

#include "graph/variable.h"

namespace gradgraph {

/// Its values are f64 and depend only on shapes, so a plan computes them once.
struct Filter {
  /// A scalar: the distance, in input pixels, beyond which the weight is 0.
  Variable radius;
  /// The unnormalized weight, for distances within `radius`.
  std::function<Variable(const Variable& distance)> weight;
  /// Whether it excludes samples beyond the edge. Otherwise the edge repeats.
  bool excludes_outside;
};

/// `centres` is the f64 list of the output pixels' coordinates in the input.
Variable resample_axis(const Variable& x, int axis, const Variable& centres, const Filter& filter);

/// Mitchell and Netravali's family, up to a distance of 2. Keys's cubic has b = 0 and c = -a.
Variable cubic_filter(const Variable& distance, double b, double c);

}  // namespace gradgraph
