#include "ops/square_scaling.h"

#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// A sum of squares outside [min_sum, max_sum] is recomputed with one of the factors. They bring
/// every finite value's square into range, and leave room for the terms of the gradient.
struct ScalingLimits {
  double min_sum;
  double max_sum;
  double up_factor;
  double down_factor;
};
/// In f16, which is computed in f32, the limits round to 0 and infinity.
constexpr ScalingLimits f32_limits{0x1p-100, 0x1p120, 0x1p86, 0x1p-80};
constexpr ScalingLimits f64_limits{0x1p-900, 0x1p960, 0x1p600, 0x1p-640};

}  // namespace

ScaledForSquares::ScaledForSquares(const Variable& x, const Axes& axes) {
  if (!is_floating(x.dtype()))
    fail(ErrorCode::dtype_mismatch, "a norm takes floating-point values, not ", x);
  const ScalingLimits& limits = x.dtype() == DType::f64 ? f64_limits : f32_limits;
  const Variable total = sum(square(stop_gradient(x)), axes, {.keep_dims = true});
  factor = where(total > limits.max_sum, limits.down_factor,
                 where(total < limits.min_sum, limits.up_factor, make_scalar_like(x, 1)));
  values = x * factor;
}

Variable ScaledForSquares::unscale(const Variable& reduced) const {
  return reduced / reshape(factor, shape_of(reduced));
}

}  // namespace gradgraph
