#include "ops/activation.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"

namespace gradgraph {
namespace {

constexpr double inverse_sqrt_two_pi = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
constexpr ReduceOptions keep_dims{.keep_dims = true};

Variable get_axis_input(const Node& node) { return node.inputs[1]; }

Variable subtract_maximum(const Node& node) {
  return node.inputs[0] - max(node.inputs[0], get_axis_input(node), keep_dims);
}

DifferentialFunction make_softmax_op(std::string name, DiffRule do_diff,
                                     Variable (*decompose)(const Node&)) {
  return {
      .name = std::move(name),
      .min_inputs = 2,
      .first_static_input = 1,
      .infer =
          [](const Node& node) {
            if (const auto axes = node.integers(1); axes && node.shape(0).has_rank())
              get_axis_mask(*axes, node.shape(0).rank());
            return TensorTypes{{common_dtype(node, Accepts::floats, 0, 1), node.shape(0)}};
          },
      .do_diff = std::move(do_diff),
      .decompose = [=](const Node& node) { return Variables{decompose(node)}; },
      .type = OpType::float_transform,
  };
}

/// x * gate(x), for a gate that goes from 0 to 1. The value and the gradient have their limits at
/// both infinities.
template <class Gate>
Variable apply_gate(const Variable& x, const Gate& gate) {
  constexpr double saturation_bound = 1e4;  // Beyond it every gate is exactly 0 or 1, even in f64.
  return multiply_or_zero(gate(clip(x, -saturation_bound, saturation_bound)), x);
}

}  // namespace

void register_activation_ops(OpRegistry& registry) {
  // relu_gradient(g, y) is g where y > 0, 0 where y <= 0, and multiply_or_zero(g, y) where y is
  // NaN.
  registry.add(elementwise("relu", 1, Accepts::floats, [](const DiffContext& context) {
    return call_op("relu_gradient", {context.upstream(), context.output()});
  }));
  registry.add(elementwise("relu_gradient", 2, Accepts::floats, [](const DiffContext& context) {
    return call_op("relu_gradient", {context.upstream(), context.inputs[1]});
  }));

  using In = const Variable&;
  registry.add(smooth_unary("sigmoid", [](In, In y) { return y - square(y); }));
  registry.add(smooth_unary("gelu", [](In x, In) { return make("gelu_derivative", {x}); }));
  registry.add(smooth_unary("gelu_derivative", [](In x, In) {
    return multiply_or_zero(inverse_sqrt_two_pi * exp(-0.5 * square(x)), 2 - square(x));
  }));

  registry.add(smooth_unary(
      "softplus", [](In x, In) { return sigmoid(x); },
      [](In x) { return relu(x) + log1p(exp(-abs(x))); }));

  registry.add(smooth_unary(
      "hard_swish", [](In x, In) { return where(x > 3, 1, where(x < -3, 0, x * (1.0 / 3) + 0.5)); },
      [](In x) { return multiply_or_zero(hard_sigmoid(x, 1.0 / 6), x); }));

  registry.add(make_softmax_op(
      "softmax",
      [](const DiffContext& context) {
        const Variable weighted = multiply_or_zero(context.output(), context.upstream());
        return Variables{weighted -
                         context.output() * sum(weighted, get_axis_input(context), keep_dims)};
      },
      [](const Node& node) {
        const Variable exponentials = exp(subtract_maximum(node));
        return exponentials * reciprocal(sum(exponentials, get_axis_input(node), keep_dims));
      }));
  registry.add(make_softmax_op(
      "log_softmax",
      [](const DiffContext& context) {
        const Variable total = sum(context.upstream(), get_axis_input(context), keep_dims);
        return Variables{context.upstream() -
                         multiply_or_zero(total, make("softmax", context.inputs))};
      },
      [](const Node& node) {
        const Variable shifted = subtract_maximum(node);
        return shifted - log(sum(exp(shifted), get_axis_input(node), keep_dims));
      }));
}

Variable relu(const Input& x) { return make("relu", {x}); }
Variable relu6(const Input& x) { return where(x >= 6, 6, relu(x)); }
Variable leaky_relu(const Input& x, double slope) { return where(x > 0, x, x * slope); }
Variable elu(const Input& x, double alpha) { return where(x > 0, x, alpha * expm1(x)); }
Variable sigmoid(const Input& x) { return make("sigmoid", {x}); }
Variable softplus(const Input& x) { return make("softplus", {x}); }
Variable silu(const Input& x) {
  return apply_gate(x, [](const Variable& t) { return sigmoid(t); });
}
Variable gelu(const Input& x) { return make("gelu", {x}); }

Variable gelu_tanh(const Input& x) {
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel in the negative tail.
  constexpr double linear = 4 * inverse_sqrt_two_pi;
  return apply_gate(
      x, [](const Variable& t) { return sigmoid(t * (linear + linear * 0.044715 * square(t))); });
}

Variable softmax(const Input& x, std::int64_t axis) {
  return make("softmax", {x, make_list_constant(x, {axis})});
}
Variable log_softmax(const Input& x, std::int64_t axis) {
  return make("log_softmax", {x, make_list_constant(x, {axis})});
}

Variable prelu(const Input& x, const Input& slopes) { return where(x > 0, x, x * slopes); }
Variable crelu(const Input& x, std::int64_t axis) { return concat({relu(x), relu(-x)}, axis); }
Variable selu(const Input& x) { return 1.0507009873554805 * elu(x, 1.6732632423543772); }
Variable hard_sigmoid(const Input& x, double slope) { return clip(x * slope + 0.5, 0, 1); }
Variable hard_tanh(const Input& x) { return clip(x, -1, 1); }
Variable hard_swish(const Input& x) { return make("hard_swish", {x}); }
Variable log_sigmoid(const Input& x) { return -softplus(-x); }
Variable softsign(const Input& x) { return where(is_infinite(x), sign(x), x / (1 + abs(x))); }
Variable mish(const Input& x) {
  return apply_gate(x, [](const Variable& t) { return tanh(softplus(t)); });
}
Variable gelu_sigmoid(const Input& x) {
  return apply_gate(x, [](const Variable& t) { return sigmoid(1.702 * t); });
}
Variable rectified_tanh(const Input& x) { return relu(tanh(x)); }

Variable rational_tanh(const Input& x) {
  // Written without sign(y), the derivative at 0 is correct. Beyond the clip, the result is its
  // limit.
  const Variable y = clip(x, -3e4, 3e4) * (2.0 / 3);
  const Variable magnitude = abs(y);
  const Variable polynomial = 1 + magnitude + 1.41645 * cube(magnitude);
  return 1.7159 * (y * polynomial) / (1 + magnitude * polynomial);
}

}  // namespace gradgraph
