// The functions that a map applies, and that a reduction or a scatter combines with.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "graph/dtype.h"

namespace gradgraph::engine {

enum class ElementwiseOp : std::uint8_t {
  none,
  cast,
  /// For a scatter: the update replaces the element.
  copy,
  /// (x, order)
  polygamma,
  /// (low key, high key, low counter, high counter): Threefry-2x32 as a float in [0, 1).
  uniform,
  /// (low, high): two f32 values rounded to bf16, in the bits of one f32.
  pair_in_bf16,
  /// (a, b, c): a * b + c, a * b - c and c - a * b. Each rounds once if the CPU can.
  multiply_add,
  multiply_subtract,
  subtract_product,
  /// Several functions that a back end has fused. The instruction's attributes identify them.
  chain,

  // The others are the graph ops of the same names. For every dtype:
  abs,
  negative,
  sign,
  add,
  subtract,
  multiply,
  divide,
  maximum,
  minimum,
  equal,
  not_equal,
  less,
  less_equal,
  where,
  // For floats:
  ceil,
  cos,
  erf,
  erfcx,
  exp,
  expm1,
  floor,
  gelu,
  gelu_derivative,
  lgamma,
  log,
  log1p,
  relu,
  round,
  sigmoid,
  sin,
  sqrt,
  tanh,
  atan2,
  fmod,
  multiply_or_zero,
  pow,
  relu_gradient,
  // For integers:
  bit_count,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  shift_left,
  shift_right,
};

std::string_view get_name(ElementwiseOp op);

/// The function that implements the graph op `name`, whose last input has this dtype.
std::optional<ElementwiseOp> find_elementwise_op(std::string_view name, DType dtype);

}  // namespace gradgraph::engine
