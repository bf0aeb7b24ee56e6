// Solving nonlinear equations, with implicit derivatives.
#pragma once

#include <functional>
#include <optional>

#include "../graph/operand.h"

namespace gradgraph {

struct RootOptions {
  /// The last Newton step changes each element x by at most
  /// absolute_tolerance + relative_tolerance * |x|. The defaults are the square root of the dtype's
  /// machine epsilon for the relative tolerance, and 100 epsilons for the absolute one.
  std::optional<double> relative_tolerance{};
  std::optional<double> absolute_tolerance{};
  std::int64_t max_iterations = 100;
};

/// An x near `guess` at which `residual`, whose result has x's type, is 0. `residual` is called
/// once, now. Derivatives of every order by the outer variables that it uses come from the implicit
/// function theorem, and not from the iterations.
///
/// The method is Newton's, with a dense Jacobian and a backtracking line search. A run fails if the
/// Jacobian is singular, or if it does not converge.
Variable find_root(const std::function<Variable(const Variable& x)>& residual, const Input& guess,
                   const RootOptions& options = {});

}  // namespace gradgraph
