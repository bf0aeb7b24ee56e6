// Quantized values with a straight-through gradient. Not installed.
//
// Integers have no gradient. So a quantized tensor is the cast of a float tensor that holds the
// same values, and the rules that consume it read that float tensor instead.
#pragma once

#include "graph/variable.h"

namespace gradgraph::interop {

/// `value`, with the gradient of `source`. They must have the same type.
Variable pass_gradient(const Variable& value, const Variable& source);

/// Casts floats that hold integers within the range of `dtype`, so that `to_float` finds them.
Variable to_quantized(const Variable& integral_values, DType dtype);

/// A cast to a float dtype, which is differentiable if x is a result of `to_quantized` or a
/// rearrangement of one.
Variable to_float(const Variable& x, DType float_dtype);

/// round(scaled) + zero_point, saturated to the dtype of `zero_point`. The gradient is 1 within
/// that range and 0 outside.
Variable quantize(const Variable& scaled, const Variable& zero_point);

}  // namespace gradgraph::interop
