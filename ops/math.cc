#include "ops/math.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {

namespace {

using In = const Variable&;

/// Above this, asinh(x) and acosh(x) round to log(2x), and x^2 may overflow.
constexpr double asymptotic_threshold = 1e8;

Variable is_asymptotic(In x) {
  return cast(x, x.dtype() == DType::f64 ? DType::f64 : DType::f32) > asymptotic_threshold;
}
Variable sqrt_one_minus_square(In x) { return sqrt((1 - x) * (1 + x)); }

// These two overflow no sooner than their results do.
Variable decompose_sinh(In x) {
  const Variable half_expm1 = expm1(0.5 * abs(x));
  const Variable half_exp = half_expm1 + 1;
  return sign(x) * where(half_expm1 > 1, 0.5 * half_exp * half_exp - 0.5 / square(half_exp),
                         half_expm1 * (half_exp + 1) * (0.5 + 0.5 / square(half_exp)));
}
Variable decompose_cosh(In x) {
  const Variable half_exp = exp(0.5 * abs(x));
  return 0.5 * half_exp * half_exp + 0.5 / square(half_exp);
}

Variable decompose_asinh(In x) {
  const Variable magnitude = abs(x);
  const Variable large = is_asymptotic(magnitude);
  const Variable excess =
      where(large, magnitude, magnitude + square(x) / (1 + sqrt(1 + square(x))));
  return sign(x) * (log1p(excess) + where(large, make_scalar_like(x, std::numbers::ln2), 0));
}
Variable decompose_acosh(In x) {
  const Variable large = is_asymptotic(x);
  const Variable excess = where(large, x - 1, x - 1 + sqrt(x - 1) * sqrt(x + 1));
  return log1p(excess) + where(large, make_scalar_like(x, std::numbers::ln2), 0);
}

Variable atan2_gradient(const DiffContext& context, std::size_t input) {
  // Dividing by the larger coordinate keeps the squares in range.
  const Variable larger = stop_gradient(maximum(abs(context.inputs[0]), abs(context.inputs[1])));
  const Variable scale = where(logical_or(larger == 0, is_infinite(larger)), 1, larger);
  const Variable y = context.inputs[0] / scale;
  const Variable x = context.inputs[1] / scale;
  return multiply_or_zero(
      context.upstream(),
      multiply_or_zero(input == 0 ? x : -y, reciprocal(square(x) + square(y))) / scale);
}

void register_inverses_and_hyperbolics(OpRegistry& registry) {
  DifferentialFunction angle = elementwise("atan2", 2, Accepts::floats, each_input(atan2_gradient));
  angle.costly = true;
  registry.add(std::move(angle));
  registry.add(smooth_unary(
      "atan", [](In x, In) { return reciprocal(1 + square(x)); },
      [](In x) { return atan2(x, 1); }));
  registry.add(smooth_unary(
      "asin", [](In x, In) { return 1 / sqrt_one_minus_square(x); },
      [](In x) { return atan2(x, sqrt_one_minus_square(x)); }));
  registry.add(smooth_unary(
      "acos", [](In x, In) { return -1 / sqrt_one_minus_square(x); },
      [](In x) { return atan2(sqrt_one_minus_square(x), x); }));
  registry.add(smooth_unary("sinh", [](In x, In) { return cosh(x); }, decompose_sinh));
  registry.add(smooth_unary("cosh", [](In x, In) { return sinh(x); }, decompose_cosh));
  registry.add(smooth_unary(
      "asinh",
      [](In x, In) {
        return where(is_asymptotic(abs(x)), reciprocal(abs(x)), rsqrt(1 + square(x)));
      },
      decompose_asinh));
  registry.add(smooth_unary(
      "acosh", [](In x, In) { return reciprocal(sqrt(x - 1) * sqrt(x + 1)); }, decompose_acosh));
  registry.add(smooth_unary(
      "atanh", [](In x, In) { return reciprocal((1 - x) * (1 + x)); },
      [](In x) { return 0.5 * sign(x) * log1p(2 * abs(x) / (1 - abs(x))); }));
}

}  // namespace

void register_math_ops(OpRegistry& registry) {
  registry.add(elementwise("abs", 1, Accepts::numbers, [](const DiffContext& context) {
    return Variables{multiply_or_zero(context.upstream(), sign(context.inputs[0]))};
  }));
  registry.add(elementwise("sign", 1, Accepts::numbers, no_gradient));
  for (const char* name : {"floor", "ceil", "round"})
    registry.add(elementwise(name, 1, Accepts::floats, no_gradient));

  register_inverses_and_hyperbolics(registry);
  registry.add(smooth_unary("sqrt", [](In, In y) { return 0.5 / y; }));
  registry.add(smooth_unary("exp", [](In, In y) { return y; }));
  registry.add(smooth_unary("expm1", [](In x, In) { return exp(x); }));
  registry.add(smooth_unary("log", [](In x, In) { return reciprocal(x); }));
  registry.add(smooth_unary("log1p", [](In x, In) { return reciprocal(1 + x); }));
  registry.add(smooth_unary("sin", [](In x, In) { return cos(x); }));
  registry.add(smooth_unary("cos", [](In x, In) { return -sin(x); }));
  registry.add(smooth_unary("tanh", [](In, In y) { return 1 - square(y); }));
  registry.add(
      smooth_unary("erf", [](In x, In) { return 2 * std::numbers::inv_sqrtpi * exp(-square(x)); }));
}

Variable abs(const Input& x) { return make("abs", {x}); }
Variable sign(const Input& x) { return make("sign", {x}); }
Variable floor(const Input& x) { return make("floor", {x}); }
Variable ceil(const Input& x) { return make("ceil", {x}); }
Variable round(const Input& x) { return make("round", {x}); }
Variable sqrt(const Input& x) { return make("sqrt", {x}); }
Variable exp(const Input& x) { return make("exp", {x}); }
Variable expm1(const Input& x) { return make("expm1", {x}); }
Variable log(const Input& x) { return make("log", {x}); }
Variable log1p(const Input& x) { return make("log1p", {x}); }
Variable sin(const Input& x) { return make("sin", {x}); }
Variable cos(const Input& x) { return make("cos", {x}); }
Variable tanh(const Input& x) { return make("tanh", {x}); }
Variable erf(const Input& x) { return make("erf", {x}); }

Variable square(const Input& x) { return x * x; }
Variable reciprocal(const Input& x) { return 1 / x; }
Variable rsqrt(const Input& x) { return reciprocal(sqrt(x)); }
Variable tan(const Input& x) { return sin(x) / cos(x); }

Variable asin(const Input& x) { return make("asin", {x}); }
Variable acos(const Input& x) { return make("acos", {x}); }
Variable atan(const Input& x) { return make("atan", {x}); }
Variable sinh(const Input& x) { return make("sinh", {x}); }
Variable cosh(const Input& x) { return make("cosh", {x}); }
Variable asinh(const Input& x) { return make("asinh", {x}); }
Variable acosh(const Input& x) { return make("acosh", {x}); }
Variable atanh(const Input& x) { return make("atanh", {x}); }
Variable atan2(const Operand& y, const Operand& x) { return make("atan2", resolve({&y, &x})); }
Variable cube(const Input& x) { return x * x * x; }
Variable trunc(const Input& x) { return where(x < 0, ceil(x), floor(x)); }
Variable heaviside(const Input& x, double cutoff) {
  return where(x > cutoff, 1, where(x <= cutoff, 0, stop_gradient(x)));
}

}  // namespace gradgraph
