#include <numbers>

#include "op_cases.h"

namespace {

const Numbers mixed{-2.25, -0.75, 0.125, 0.625, 1.375, 7.25};
const Numbers positive{0.125, 0.625, 1.375, 2.25, 3.75, 9.25};
const Numbers other{1.5, -0.5, 2, 0.25, -3, 4};

OpTestCase make_unary_case(std::string op, Variable (*build)(const gg::Input&),
                           double (*function)(double), const Numbers& x = mixed) {
  Numbers y;
  for (const double value : x) y.push_back(function(value));
  return {std::move(op), {f64(x)}, [=](In in) { return build(in[0]); }, f64(y), {.scalars = true}};
}

/// A column against a row, so that both broadcast.
OpTestCase make_binary_case(std::string op,
                            Variable (*build)(const gg::Operand&, const gg::Operand&),
                            double (*function)(double, double), const Numbers& x = mixed,
                            const Numbers& y = other) {
  Numbers z;
  for (const double a : x) {
    for (const double b : y) z.push_back(function(a, b));
  }
  return {std::move(op),
          {f64(x, {{x.size(), 1}}), f64(y)},
          [=](In in) { return build(in[0], in[1]); },
          f64(z, {{x.size(), y.size()}}),
          {.scalars = true}};
}

Tensor bools(const Numbers& values) { return f64(values).cast(DType::boolean); }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double normal_cdf(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

}  // namespace

OpTestCases get_binary_cases() {
  return {
      make_binary_case("add", gg::add, [](double a, double b) { return a + b; }),
      make_binary_case("subtract", gg::subtract, [](double a, double b) { return a - b; }),
      make_binary_case("multiply", gg::multiply, [](double a, double b) { return a * b; }),
      make_binary_case("multiply_or_zero", gg::multiply_or_zero,
                       [](double a, double b) { return a * b; }, {0, 2, -1}),
      make_binary_case("divide", gg::divide, [](double a, double b) { return a / b; }),
      make_binary_case("pow", gg::pow, [](double a, double b) { return std::pow(a, b); },
                       {0.5, 1.25, 2}),
      make_binary_case("maximum", gg::maximum, [](double a, double b) { return std::max(a, b); }),
      make_binary_case("minimum", gg::minimum, [](double a, double b) { return std::min(a, b); }),
      make_binary_case(
          "equal", gg::equal, [](double a, double b) -> double { return a == b; }, other),
      make_binary_case(
          "not_equal", gg::not_equal, [](double a, double b) -> double { return a != b; }, other),
      make_binary_case(
          "less", gg::less, [](double a, double b) -> double { return a < b; }, other),
      make_binary_case(
          "less_equal", gg::less_equal, [](double a, double b) -> double { return a <= b; }, other),
      make_binary_case(
          "greater", gg::greater, [](double a, double b) -> double { return a > b; }, other),
      make_binary_case(
          "greater_equal", gg::greater_equal, [](double a, double b) -> double { return a >= b; },
          other),
      make_binary_case("if_training", gg::if_training, [](double, double b) { return b; }),

  };
}

OpTestCases get_unary_cases() {
  using gg::Input;
  return {
      make_unary_case("negative", gg::negative, [](double x) { return -x; }),
      make_unary_case("abs", gg::abs, [](double x) { return std::abs(x); }),
      make_unary_case("sign", gg::sign, [](double x) { return x > 0 ? 1.0 : -1.0; }),
      make_unary_case("floor", gg::floor, [](double x) { return std::floor(x); }),
      make_unary_case("ceil", gg::ceil, [](double x) { return std::ceil(x); }),
      make_unary_case("round", gg::round, [](double x) { return std::nearbyint(x); }),
      make_unary_case("square", gg::square, [](double x) { return x * x; }),
      make_unary_case("reciprocal", gg::reciprocal, [](double x) { return 1 / x; }),
      make_unary_case(
          "sqrt", gg::sqrt, [](double x) { return std::sqrt(x); }, positive),
      make_unary_case(
          "rsqrt", gg::rsqrt, [](double x) { return 1 / std::sqrt(x); }, positive),
      make_unary_case("exp", gg::exp, [](double x) { return std::exp(x); }),
      make_unary_case("expm1", gg::expm1, [](double x) { return std::expm1(x); }),
      make_unary_case(
          "log", gg::log, [](double x) { return std::log(x); }, positive),
      make_unary_case(
          "log1p", gg::log1p, [](double x) { return std::log1p(x); }, positive),
      make_unary_case("sin", gg::sin, [](double x) { return std::sin(x); }),
      make_unary_case("cos", gg::cos, [](double x) { return std::cos(x); }),
      make_unary_case("tan", gg::tan, [](double x) { return std::tan(x); }),
      make_unary_case("tanh", gg::tanh, [](double x) { return std::tanh(x); }),
      make_unary_case("erf", gg::erf, [](double x) { return std::erf(x); }),
      make_unary_case("identity", gg::identity, [](double x) { return x; }),
      make_unary_case("is_nan", gg::is_nan, [](double x) -> double { return std::isnan(x); },
                      {1, not_a_number, inf}),
      make_unary_case("is_finite", gg::is_finite,
                      [](double x) -> double { return std::isfinite(x); },
                      {1, not_a_number, inf, -inf}),

      make_unary_case("relu", gg::relu, [](double x) { return std::max(x, 0.0); }),
      make_unary_case("relu6", gg::relu6, [](double x) { return std::clamp(x, 0.0, 6.0); }),
      make_unary_case(
          "leaky_relu", [](const Input& x) { return gg::leaky_relu(x, 0.25); },
          [](double x) { return x > 0 ? x : x / 4; }),
      make_unary_case(
          "elu", [](const Input& x) { return gg::elu(x, 2); },
          [](double x) { return x > 0 ? x : 2 * std::expm1(x); }),
      make_unary_case("sigmoid", gg::sigmoid, logistic),
      make_unary_case("softplus", gg::softplus, [](double x) { return std::log1p(std::exp(x)); }),
      make_unary_case("silu", gg::silu, [](double x) { return x * logistic(x); }),
      make_unary_case("gelu", gg::gelu, [](double x) { return x * normal_cdf(x); }),
      make_unary_case(
          "gelu_tanh", gg::gelu_tanh,
          [](double x) {
            return x / 2 *
                   (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
          }),
      make_unary_case(
          "gelu_derivative", [](const Input& x) { return gg::call_op("gelu_derivative", {x})[0]; },
          [](double x) {
            return normal_cdf(x) + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
          }),
      make_unary_case(
          "clip", [](const Input& x) { return gg::clip(x, -1, 1); },
          [](double x) { return std::clamp(x, -1.0, 1.0); }),
      make_unary_case(
          "check_finite", [](const Input& x) { return gg::check_finite(x, "x"); },
          [](double x) { return x; }),

  };
}

OpTestCases get_other_elementwise_cases() {
  const Extremes both{.batched = 2, .scalars = true};
  return {
      {"clip",
       {f64({-3, 0.5, 4}), f64({-1}, gg::Shape()), f64({2, 2, 3})},
       [](In in) { return gg::clip(in[0], in[1], in[2]); },
       f64({-1, 0.5, 3}),
       {.batched = 0}},
      {"relu_gradient",
       {f64({3, 4}), f64({-1, 2})},
       [](In in) { return gg::call_op("relu_gradient", in)[0]; },
       f64({0, 4}),
       both},
      {"where",
       {bools({1, 0}), f64({1, 2}), f64({7})},
       [](In in) { return gg::where(in[0], in[1], in[2]); },
       f64({1, 7}),
       both},
      {"logical_and",
       {bools({0, 0, 1, 1}), bools({0, 1, 0, 1})},
       [](In in) { return gg::logical_and(in[0], in[1]); },
       f64({0, 0, 0, 1}),
       both},
      {"logical_or",
       {bools({0, 0, 1, 1}), bools({0, 1, 0, 1})},
       [](In in) { return gg::logical_or(in[0], in[1]); },
       f64({0, 1, 1, 1}),
       both},
      {"logical_not",
       {bools({0, 1})},
       [](In in) { return gg::logical_not(in[0]); },
       f64({1, 0}),
       {.scalars = true}},
      {"cast",
       {f64({-1.75, 2.5})},
       [](In in) { return gg::cast(in[0], DType::i16); },
       f64({-1, 2}),
       {.scalars = true}},
      {"stop_gradient",
       {f64({-1.75, 2.5})},
       [](In in) { return gg::stop_gradient(gg::floor(in[0])); },
       f64({-2, 2}),
       {.scalars = true}},
      {"with_effects",
       {f64({1, 2}), f64({3, 4})},
       [](In in) { return gg::with_effects(in[0], {in[1]}); },
       f64({1, 2}),
       both},
      {"recall",
       {f64({1, 2})},
       [](In in) { return gg::call_op("recall", {in[0] * 3, in[0] + in[0] * 2})[0]; },
       f64({3, 6}),
       {.scalars = true}},
      {"squared_error",
       {f64({1, 5}), f64({2, 2})},
       [](In in) { return gg::mean_squared_error(in[0], in[1]); },
       f64({5}, gg::Shape()),
       both},
      {"sigmoid_cross_entropy",
       {f64({-2, 3}), f64({1, 0.25})},
       [](In in) { return gg::sigmoid_cross_entropy(in[0], in[1], {gg::Reduction::none}); },
       f64({-std::log(logistic(-2)),
            -0.25 * std::log(logistic(3)) - 0.75 * std::log(logistic(-3))}),
       both},
  };
}
