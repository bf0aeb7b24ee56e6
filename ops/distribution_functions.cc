// The normal quantile, and the incomplete gamma and beta functions, computed in f64.
//
// Series and continued fractions are evaluated from the last term to the first, at a length that
// the parameters give. A test for convergence would stop early at an integer parameter, where the
// fraction terminates but its derivative does not.

#include <cmath>
#include <numbers>

#include "ops/arithmetic.h"
#include "ops/control_flow.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/solver_parts.h"
#include "ops/special.h"

namespace gradgraph {
namespace {

using In = const Variable&;
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
constexpr double sqrt_two_pi = std::numbers::sqrt2 / std::numbers::inv_sqrtpi;
/// Bounds the number of terms, and the rounding error of the logarithm of the leading factor.
constexpr double max_parameter = 1e8;

/// The operands in f64, after checking that they are floats of one dtype.
Variables widen_operands(std::string_view function, Variables operands) {
  const DType dtype = operands[0].dtype();
  for (Variable& operand : operands) {
    if (!is_floating(dtype) || operand.dtype() != dtype)
      fail(ErrorCode::dtype_mismatch, function, " takes floating-point values of one dtype, not ",
           operand);
    operand = cast(operand, DType::f64);
  }
  return operands;
}

Variable is_positive_and_finite(In x) { return logical_and(x > 0, x < infinity); }

/// Applies `step(carries, k)` for k from the number of terms down to 1. That number is
/// `min_terms + growth * sqrt(parameter)` for the largest parameter.
Variables evaluate_backward(std::string_view function, In parameter, double min_terms,
                            double growth, Variables carries,
                            const std::function<Variables(const Variables&, In)>& step) {
  const Variable largest = maximum(max(stop_gradient(parameter)), 0);
  carries.push_back(fail_run_if(
      ceil(min_terms + growth * sqrt(minimum(largest, max_parameter))), largest > max_parameter,
      absl::StrCat(function, ": a parameter exceeds the limit of ", max_parameter)));
  const auto count_down = [&, call_location = CallSite::current()](const Variables& current) {
    const LocationScope location(call_location);
    Variables next = step(current, current.back());
    next.push_back(current.back() - 1);
    return next;
  };
  return while_loop([](const Variables& current) { return current.back() > 0; }, count_down,
                    carries);
}

/// x^a exp(log_factor), whose derivative by x is also correct at 0.
Variable multiply_power(In x, In a, In log_factor) {
  return where(x == 0, multiply_or_zero(pow(x, a), exp(log_factor)), exp(a * log(x) + log_factor));
}

Variable compute_incomplete_gamma(const Variables& operands, bool is_upper) {
  const Variables wide = widen_operands("incomplete_gamma", operands);
  const Variable is_valid = logical_and(is_positive_and_finite(wide[0]), wide[1] >= 0);
  const Variable a = where(is_valid, wide[0], 1);
  const Variable x = where(logical_and(is_valid, wide[1] < infinity), wide[1], 1);
  // A series gives the lower tail, and a continued fraction the upper one.
  const Variable uses_series = x < a + 2;
  const Variable series_x = where(uses_series, x, 0);
  const Variable offset = where(uses_series, 3, x + 1 - a);
  const Variables tails =
      evaluate_backward("incomplete_gamma", a, 50, 9, {ones_like(x), zeros_like(x)},
                        [&](const Variables& tail, In k) {
                          return Variables{1 + tail[0] * series_x / (a + k),
                                           k * (a - k) / (offset + 2 * k + tail[1])};
                        });
  const Variable tail = multiply_power(x, a, -x - lgamma(a + 1)) *
                        where(uses_series, tails[0], a / (offset + tails[1]));
  const Variable result =
      where(wide[1] == infinity, is_upper ? 0 : 1, where(uses_series != is_upper, tail, 1 - tail));
  return cast(where(is_valid, result, not_a_number), operands[0].dtype());
}

/// The quantile of a probability from 0 to 0.5.
Variable compute_lower_quantile(In p) {
  // Abramowitz and Stegun's formula 26.2.23 has an error below 4.5e-4, which each step squares.
  const Variable t = sqrt(-2 * log(p));
  Variable x = (2.515517 + t * (0.802853 + t * 0.010328)) /
                   (1 + t * (1.432788 + t * (0.189269 + t * 0.001308))) -
               t;
  const auto compute_newton_step = [&] {
    const Variable scaled = 0.5 * erfcx(x * (-1 / std::numbers::sqrt2));
    return (log(scaled) - 0.5 * square(x) - log(p)) * scaled * sqrt_two_pi;
  };
  for (int step = 0; step < 2; ++step) x -= compute_newton_step();
  // Near the median, erf keeps the relative accuracy.
  const Variable central_step =
      (0.5 * erf(x / std::numbers::sqrt2) + (0.5 - p)) * sqrt_two_pi * exp(0.5 * square(x));
  return where(p == 0, -infinity, x - where(p > 0.25, central_step, compute_newton_step()));
}

}  // namespace

Variable normal_quantile(const Input& p) {
  const Variable wide = widen_operands("normal_quantile", {p})[0];
  const Variable x = compute_lower_quantile(minimum(wide, 1 - wide)) * sign(0.5 - wide);
  return cast(custom_gradient(x, {wide},
                              [&](In upstream) {
                                return Variables{
                                    multiply_or_zero(upstream, sqrt_two_pi * exp(0.5 * square(x)))};
                              }),
              p.dtype());
}

Variable incomplete_gamma(const Operand& a, const Operand& x) {
  return compute_incomplete_gamma(resolve({&a, &x}), false);
}

Variable upper_incomplete_gamma(const Operand& a, const Operand& x) {
  return compute_incomplete_gamma(resolve({&a, &x}), true);
}

Variable incomplete_beta(const Operand& a, const Operand& b, const Operand& x) {
  const Variables operands = resolve({&a, &b, &x});
  const Variables wide = widen_operands("incomplete_beta", operands);
  const Variable is_valid =
      logical_and(logical_and(is_positive_and_finite(wide[0]), is_positive_and_finite(wide[1])),
                  logical_and(wide[2] >= 0, wide[2] <= 1));
  // The continued fraction converges below the mean, and I(a, b, x) is 1 - I(b, a, 1 - x).
  const Variable is_mirrored = wide[2] > (wide[0] + 1) / (wide[0] + wide[1] + 2);
  const Variable p = where(is_valid, where(is_mirrored, wide[1], wide[0]), 1);
  const Variable q = where(is_valid, where(is_mirrored, wide[0], wide[1]), 1);
  const Variable y = where(is_valid, where(is_mirrored, 1 - wide[2], wide[2]), 0.5);
  const Variable fraction = evaluate_backward(
      "incomplete_beta", maximum(p, q), 100, 2, {zeros_like(y)}, [&](const Variables& tail, In k) {
        const Variable base = p + (2 * k - 1);
        const Variable even = k * (q - k) * y / (base * (base + 1) * (1 + tail[0]));
        return Variables{-(p + (k - 1)) * (p + q + (k - 1)) * y /
                         ((p + (2 * k - 2)) * base * (1 + even))};
      })[0];
  const Variable log_factor = q * log1p(-y) + lgamma(p + q) - lgamma(p + 1) - lgamma(q);
  const Variable tail = multiply_power(y, p, log_factor) / (1 + fraction);
  return cast(where(is_valid, where(is_mirrored, 1 - tail, tail), not_a_number),
              operands[0].dtype());
}

}  // namespace gradgraph
