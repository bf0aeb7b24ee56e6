// Interpolation in tables.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// NumPy's `interp`: the piecewise linear function through (knots[i], values[i]) at each element of
/// x, and constant beyond the ends. A run fails unless the knots are sorted. All three get
/// gradients.
Variable interp(const Input& x, const Input& knots, const Input& values);

}  // namespace gradgraph
