// Checking gradients against finite differences.
#pragma once

#include "../../executor/executor.h"

namespace gradgraph {

struct GradientCheckOptions {
  /// Multiplied by the element's magnitude, if that is over 1.
  double step = 1e-6;
  double relative_tolerance = 1e-5;
  double absolute_tolerance = 1e-7;
  /// From a larger variable, this many elements are sampled.
  std::int64_t most_elements = 64;
  Mode mode = Mode::inference;
};

struct GradientCheck {
  bool passed = true;
  /// The element that is furthest from its tolerance: its variable, its flat index, and both
  /// values.
  std::string variable;
  std::int64_t element = 0;
  double analytic = 0;
  double numeric = 0;
};

/// Compares the gradient of the sum of `y` with central differences, for at least one placeholder
/// or parameter. It works on an f64 copy of the graph, and uses the same random draws in every run.
GradientCheck check_gradients(const Variable& y, ListView<Variable> with_respect_to,
                              ListView<Feed> feeds = {}, const GradientCheckOptions& options = {});

/// One line: whether it passed, and the worst element.
std::string to_string(const GradientCheck& check);

}  // namespace gradgraph
