// Initial value problems of ordinary differential equations.
#pragma once

#include <functional>
#include <limits>

#include "../graph/operand.h"

namespace gradgraph {

struct OdeOptions {
  /// Each step's estimated error in each element y stays below
  /// absolute_tolerance + relative_tolerance * |y|.
  double relative_tolerance = 1e-6;
  double absolute_tolerance = 1e-9;
  /// Between two consecutive times, rejected steps included.
  std::int64_t max_steps = 100'000;
  /// Keeps the solver from stepping over a short pulse.
  double max_step_size = std::numeric_limits<double>::infinity();
};

/// The state's derivative, from a scalar time in the state's dtype. It may use outer variables.
using OdeFunction = std::function<Variable(const Variable& time, const Variable& state)>;

/// The states at `times`, stacked along a new first axis, where the state at times[0] is
/// `initial_state`. The times may decrease. `derivative` is called once, now.
///
/// The method is Dormand-Prince 5(4) with adaptive steps, for problems that are not stiff.
/// Gradients are those of the accepted steps. A run fails if it exceeds `max_steps`, or if the
/// solution does not stay finite.
Variable solve_ode(const OdeFunction& derivative, const Input& initial_state, const Input& times,
                   const OdeOptions& options = {});

}  // namespace gradgraph
