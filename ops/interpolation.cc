#include "ops/interpolation.h"

#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/solver_parts.h"
#include "ops/sorting.h"

namespace gradgraph {

Variable interp(const Input& x, const Input& knots, const Input& values) {
  if (!is_floating(x.dtype()) || knots.dtype() != x.dtype() || values.dtype() != x.dtype())
    fail(ErrorCode::dtype_mismatch, "interp: ", x, ", ", knots, " and ", values,
         " must have one floating-point dtype");
  if (!compatible(knots.shape(), {Dim()}) || !compatible(knots.shape(), values.shape()) ||
      knots.shape() == Shape{0})
    fail(ErrorCode::shape_mismatch, "interp: ", knots, " and ", values,
         " must be lists of one length of at least 1");
  const Variable is_ordered = slice(knots, {.stop = -1}) <= slice(knots, {.start = 1});
  const Variable sorted =
      fail_run_if(knots, logical_not(is_ordered), "interp: the knots are not in ascending order");
  const Variable table = reshape(values, shape_of(knots));

  const Variable last = axis_size(knots, 0) - 1;
  const Variable right = minimum(maximum(search_sorted(sorted, x, Side::right), 1), last);
  const Variable left = maximum(right - 1, 0);
  const Variable start = gather(sorted, left);
  const Variable width = gather(sorted, right) - start;
  const Variable is_step = logical_and(width == 0, logical_not(is_nan(x)));
  const Variable weight =
      where(is_step, cast(x >= start, x.dtype()), clip((x - start) / width, 0, 1));
  return gather(table, left) + weight * (gather(table, right) - gather(table, left));
}

}  // namespace gradgraph
