// Steps that keep a value's shape, or broadcast it.

#include "random_graph.h"

namespace gradgraph::random_graphs {
namespace {

using Unary = Variable (*)(const Input&);
using Binary = Variable (*)(const Operand&, const Operand&);

Variable make_positive(RandomGraph& g, const Variable& x) {
  return g.spec().has_special_values ? x : square(x) + 0.5;
}
Variable make_below_one(RandomGraph& g, const Variable& x) {
  return g.spec().has_special_values ? x : tanh(x) * 0.9;
}

Variable apply_total_function(RandomGraph& g, const Variable& x) {
  return g.draw_choice<Unary>({tanh,       tanh,     relu,      relu,       sigmoid,    gelu,
                               gelu_tanh,  silu,     softplus,  sin,        cos,        abs,
                               negative,   erf,      erfc,      atan,       asinh,      relu6,
                               selu,       mish,     softsign,  sign,       floor,      ceil,
                               round,      identity, hard_tanh, hard_swish, normal_cdf, log_sigmoid,
                               zeros_like, ones_like})(g.hide_shape(x));
}

Variable apply_binary_function(RandomGraph& g, const Variable& x) {
  const auto function =
      g.draw_choice<Binary>({add, add, add, subtract, subtract, multiply, multiply, multiply,
                             maximum, minimum, squared_difference, multiply_or_zero, atan2});
  const Operand other = g.draw_one_in(4) ? Operand(g.draw_choice({0.0, 1.0, -1.0, 2.0, 0.5, 0.3}))
                                         : Operand(g.draw_broadcast_operand(x.shape().sizes()));
  return g.draw_one_in(2) ? function(g.hide_shape(x), other) : function(other, g.hide_shape(x));
}

/// Both operands are smaller than the result.
Variable apply_outer_broadcast(RandomGraph& g, const Variable& x) {
  Integers shape = x.shape().sizes();
  const auto axis = g.draw_below(std::ssize(shape) + 1);
  shape.insert(shape.begin() + axis, g.draw_size(5));
  const Variable other = g.draw_broadcast_operand(shape);
  const Variable expanded = expand_dims(g.hide_shape(x), axis);
  return g.draw_one_in(2) ? expanded * other : other - expanded;
}

Variable apply_where(RandomGraph& g, const Variable& x) {
  const Integers shape = x.shape().sizes();
  Variable condition = g.draw_choice<Binary>({less, greater_equal, not_equal})(
      g.draw_one_in(2) ? g.hide_shape(x) : g.draw_broadcast_operand(shape),
      g.draw_choice({0.0, 0.123}));
  if (g.draw_one_in(3))
    condition = logical_or(logical_not(condition), g.draw_broadcast_operand(shape) > 0.5);
  const Operand other = g.draw_one_in(3) ? Operand(0) : Operand(g.draw_broadcast_operand(shape));
  return g.draw_one_in(2) ? where(condition, g.hide_shape(x), other)
                          : where(condition, other, g.hide_shape(x));
}

Variable apply_integer_arithmetic(RandomGraph& g, const Variable& x) {
  const DType dtype = g.draw_choice({DType::i8, DType::u8, DType::i16, DType::i32, DType::i64});
  const Variable a = cast(g.hide_shape(tanh(x)) * 9.7, dtype);
  const Variable b = cast(g.add_indices(x.shape().sizes(), 5) + 1, dtype);
  Variable result = g.draw_choice<Binary>({add, subtract, multiply, divide, floor_mod, maximum,
                                           bitwise_xor, shift_left, rotate_right})(a, b);
  if (g.draw_one_in(3)) result = result - sum(result, g.draw_axes(x), {.keep_dims = true});
  return cast(fmod(result, 7), x.dtype()) * x * 0.25;
}

}  // namespace

Steps get_elementwise_steps() {
  Steps steps{
      apply_outer_broadcast,
      apply_outer_broadcast,
      apply_where,
      apply_where,
      apply_integer_arithmetic,
      [](RandomGraph& g, const Variable& x) {
        // Eighths up to 2 are exact in every float type.
        const Variable narrow =
            cast(floor(tanh(g.hide_shape(x)) * 8) / 8, g.draw_choice({DType::f16, DType::bf16}));
        const Variable moved = g.draw_one_in(2) ? transpose(transpose(narrow) + 1) : abs(narrow);
        return cast(moved, x.dtype()) * x;
      },
      [](RandomGraph& g, const Variable& x) {
        return g.draw_choice<Unary>({log, sqrt, rsqrt, reciprocal, log1p})(
            make_positive(g, g.hide_shape(x)));
      },
      [](RandomGraph& g, const Variable& x) {
        return g.draw_choice<Unary>({exp, expm1, square, cube, tan, asin, acos, atanh, sinh, cosh})(
            make_below_one(g, g.hide_shape(x)));
      },
      [](RandomGraph& g, const Variable& x) {
        const Variable other = g.draw_broadcast_operand(x.shape().sizes());
        return g.draw_one_in(2) ? g.hide_shape(x) / make_positive(g, other)
                                : other / make_positive(g, g.hide_shape(x));
      },
      [](RandomGraph& g, const Variable& x) {
        const Variable base = make_positive(g, tanh(g.hide_shape(x)));
        if (g.draw_one_in(2))
          return pow(base, g.draw_choice({0.0, 1.0, 2.0, 3.0, -1.0, 0.5, -0.5, 1.7}));
        return pow(base, make_below_one(g, g.draw_broadcast_operand(x.shape().sizes())));
      },
      [](RandomGraph& g, const Variable& x) {
        return g.draw_one_in(2) ? clip(g.hide_shape(x), -0.4, 0.6)
                                : leaky_relu(elu(g.hide_shape(x)), 0.1);
      },
      [](RandomGraph& g, const Variable& x) {
        // Draws differ between float types.
        if (g.spec().dtype != DType::f64) return x;
        return g.draw_one_in(2) ? dropout(g.hide_shape(x), 0.25)
                                : x * random_normal(g.hide_shape(x));
      },
  };
  steps.insert(steps.end(), 8, apply_total_function);
  steps.insert(steps.end(), 12, apply_binary_function);
  return steps;
}

}  // namespace gradgraph::random_graphs
