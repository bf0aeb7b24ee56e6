// What the iterative methods share. Not installed.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace gradgraph {

/// A user's function, called once so that it can be inlined many times. So it creates its
/// parameters once, and all of its copies see the same random draws.
class TracedFunction {
 public:
  /// The arguments have the types of `examples`, and the result must have that of the last one.
  /// `what` names the result in an error.
  TracedFunction(const std::function<Variable(const Variables&)>& function,
                 ListView<Variable> examples, std::string_view what);

  /// The outer variables that it reads.
  const Variables& get_captured() const { return captured_; }

  Variable operator()(Variables arguments) const { return call(std::move(arguments), captured_); }
  /// The same with other values for the outer variables.
  Variable call(Variables arguments, const Variables& captured) const;

 private:
  Graph body_;
  Variables captured_;
};

/// `x`. A run fails with `ErrorCode::not_finite` if an element of `has_failed` is true. The message
/// starts with `reason`.
Variable fail_run_if(const Variable& x, const Variable& has_failed, std::string_view reason);

/// Throws unless both are finite and not negative, and one is positive.
void require_tolerances(std::string_view function, double relative, double absolute);

}  // namespace gradgraph
