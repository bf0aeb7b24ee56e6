#include "autodiff/random_gamma.h"

#include <cmath>

#include "autodiff/gradients.h"
#include "ops/arithmetic.h"
#include "ops/control_flow.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/random.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/special.h"

namespace gradgraph {
namespace {

/// Marsaglia and Tsang's rejection method, for finite concentrations of at least 1. It accepts
/// over 95% of its proposals. A value of 0 marks an element that has no draw yet.
Variable draw_by_rejection(const Variable& concentration) {
  const Variable d = concentration - 1.0 / 3;
  const Variable c = rsqrt(9 * d);
  const auto propose = [&, call_location = CallSite::current()](const Variables& draws) {
    const LocationScope location(call_location);
    const Variable z = random_normal(d);
    const Variable v = cube(1 + c * z);
    // The logarithm of a negative v is NaN, which rejects it.
    const Variable is_accepted = log(random_uniform(d)) < 0.5 * square(z) + d * (1 - v + log(v));
    return Variables{where(logical_and(draws[0] == 0, is_accepted), d * v, draws[0])};
  };
  return while_loop([](const Variables& draws) { return any(draws[0] == 0); }, propose,
                    {zeros_like(d)})[0];
}

/// A draw moves with the concentration so that its cumulative probability stays constant.
Variable draw_with_gradient(const Variable& concentration) {
  const Variable draw = stop_gradient(draw_by_rejection(concentration));
  return custom_gradient(draw, {concentration}, [&](const Variable& upstream) {
    const Variable a = identity(concentration);
    const Variable density = exp((a - 1) * log(draw) - draw - lgamma(a));
    return gradients(incomplete_gamma(a, draw), {a}, -upstream / density);
  });
}

}  // namespace

Variable random_gamma(const Like& like, const Operand& concentration, const Operand& rate) {
  if (!is_floating(like.dtype))
    fail(ErrorCode::dtype_mismatch, "random_gamma gives floating-point values, not ", like.dtype);
  const auto widen = [&](const Operand& operand) {
    return broadcast_to(cast(operand.resolve(like.sizes.graph(), DType::f64), DType::f64),
                        like.sizes);
  };
  const Variable a = widen(concentration);
  const Variable divisor = widen(rate);
  const Variable is_valid = logical_and(logical_and(a > 0, is_finite(a)), divisor > 0);
  // Below 1, it is a draw for a + 1 times a uniform value to the power 1 / a.
  const Variable draw = draw_with_gradient(where(is_valid, where(a < 1, a + 1, a), 1));
  const Variable factor = where(a < 1, exp(log1p(-random_uniform(a)) / a), 1);
  return cast(where(is_valid, draw * factor / divisor, std::nan("")), like.dtype);
}

}  // namespace gradgraph
