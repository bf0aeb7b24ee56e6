#include "ops/solver_parts.h"

#include <cmath>

#include "graph/body.h"
#include "ops/logic.h"
#include "ops/rules.h"
#include "ops/state.h"

namespace gradgraph {

TracedFunction::TracedFunction(const std::function<Variable(const Variables&)>& function,
                               ListView<Variable> examples, std::string_view what) {
  const BodyScope scope(find_innermost_graph(examples), BodyKind::hoisting);
  const Variable result = call_user_function(function, scope.arguments_like(examples));
  const TensorType& expected = examples.back().type();
  if (result.dtype() != expected.dtype || !compatible(result.shape(), expected.shape))
    fail(result.dtype() == expected.dtype ? ErrorCode::shape_mismatch : ErrorCode::dtype_mismatch,
         what, " must be ", expected, ", not ", result.type());
  (body_ = scope.graph()).set_outputs({result});
  captured_ = scope.captured();
}

Variable TracedFunction::call(Variables arguments, const Variables& captured) const {
  arguments.insert(arguments.end(), captured.begin(), captured.end());
  return inline_body(body_, find_innermost_graph(arguments).handle(), arguments)[0];
}

Variable fail_run_if(const Variable& x, const Variable& has_failed, std::string_view reason) {
  return with_effects(x, {check_finite(where(has_failed, std::nan(""), 0),
                                       absl::StrCat(reason, ", so its result"))});
}

void require_tolerances(std::string_view function, double relative, double absolute) {
  if (relative >= 0 && absolute >= 0 && relative + absolute > 0 &&
      std::isfinite(relative + absolute))
    return;
  fail(ErrorCode::invalid_argument, function, ": relative_tolerance ", relative,
       " and absolute_tolerance ", absolute, " must be finite, at least 0, and not both 0");
}

}  // namespace gradgraph
