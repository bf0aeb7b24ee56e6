// Keeping sums of squares within the floating-point range. Not installed.
#pragma once

#include "ops/axes.h"

namespace gradgraph {

/// x times a power of two, chosen for each group along `axes` so that the group's sum of squares
/// neither overflows nor underflows. The factor is 1, and so changes no bit, for all but extreme
/// groups. It has no gradient.
struct ScaledForSquares {
  ScaledForSquares(const Variable& x, const Axes& axes);

  /// Divides a reduction of `values` over the axes by `factor`.
  Variable unscale(const Variable& reduced) const;

  /// Has size 1 along the axes.
  Variable factor;
  Variable values;
};

}  // namespace gradgraph
