#include "ops/special.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/rules.h"

namespace gradgraph {
namespace {

using In = const Variable&;
constexpr double two_over_sqrt_pi = 2 * std::numbers::inv_sqrtpi;
constexpr double sqrt_half = 1 / std::numbers::sqrt2;
constexpr std::int64_t max_order = 100;

Variable decompose_erfc(In x) {
  const Variable tail = exp(-square(x)) * erfcx(abs(x));
  return where(x < 0, 2 - tail, tail);
}

Variable decompose_log_normal_cdf(In x) {
  const Variable scaled = 0.5 * erfcx(abs(x) * sqrt_half);
  const Variable exponent = -0.5 * x * x;
  return where(x < 0, log(scaled) + exponent, log1p(-scaled * exp(exponent)));
}

/// The density over the distribution function.
Variable log_normal_cdf_derivative(In x, In) {
  const Variable scaled = erfcx(where(x < 0, -x, x) * sqrt_half);
  const Variable gaussian = exp(-0.5 * x * x);
  return two_over_sqrt_pi * sqrt_half *
         where(x < 0, reciprocal(scaled), gaussian / (2 - scaled * gaussian));
}

}  // namespace

void register_special_ops(OpRegistry& registry) {
  registry.add(smooth_unary("erfcx", [](In x, In y) { return 2 * x * y - two_over_sqrt_pi; }));
  registry.add(smooth_unary(
      "erfc", [](In x, In) { return -two_over_sqrt_pi * exp(-square(x)); }, decompose_erfc));
  registry.add(smooth_unary("log_normal_cdf", log_normal_cdf_derivative, decompose_log_normal_cdf));
  registry.add(smooth_unary("lgamma", [](In x, In) { return digamma(x); }));
  registry.add({
      .name = "polygamma",
      .attributes = {{"order", 0}},
      .costly = true,
      .infer =
          [](const Node& node) {
            const auto order = node.attribute<std::int64_t>("order");
            if (order < 0 || order > max_order)
              fail(ErrorCode::out_of_range, "the order must be from 0 to ", max_order, ", not ",
                   order);
            return TensorTypes{{common_dtype(node, Accepts::floats), node.shape(0)}};
          },
      .do_diff =
          [](const DiffContext& context) {
            return Variables{multiply_or_zero(
                context.upstream(),
                polygamma(context.inputs[0], context.attribute<std::int64_t>("order") + 1))};
          },
      .type = OpType::float_transform,
  });
}

Variable erfc(const Input& x) { return make("erfc", {x}); }
Variable erfcx(const Input& x) { return make("erfcx", {x}); }
Variable normal_cdf(const Input& x) { return 0.5 * erfc(x * -sqrt_half); }
Variable log_normal_cdf(const Input& x) { return make("log_normal_cdf", {x}); }
Variable lgamma(const Input& x) { return make("lgamma", {x}); }
Variable digamma(const Input& x) { return polygamma(x, 0); }
Variable polygamma(const Input& x, std::int64_t order) {
  return make("polygamma", {x}, {{"order", order}});
}

}  // namespace gradgraph
