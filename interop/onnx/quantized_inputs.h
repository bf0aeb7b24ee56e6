// Reading the quantized tensors, scales and zero points among a node's inputs. Not installed.
#pragma once

#include "interop/foreign_node.h"

namespace gradgraph::interop {

/// A scale or a zero point: a scalar if it has one element, and otherwise unchanged.
Variable get_quantization_setting(const ForeignNode& node, std::size_t input);
/// The same, but a zero of `dtype` if the input is omitted.
Variable get_zero_point(const ForeignNode& node, std::size_t input, DType dtype);

/// A list of settings as a column, for the rows of a matmul's first operand. Others are unchanged.
Variable align_to_rows(const Variable& setting);

/// x - zero_point in f64, in which the sums of a matmul or a convolution are exact.
Variable subtract_zero_point(const Variable& x, const Variable& zero_point);

/// The matmul of two quantized inputs less their zero points, in f64. A list of zero points applies
/// to the rows of the first or to the columns of the second.
Variable multiply_quantized(const Variable& a, const Variable& a_zero_point, const Variable& b,
                            const Variable& b_zero_point);

/// The f32 values of the input `first`, whose scale and zero point follow it.
Variable dequantize_input(const ForeignNode& node, std::size_t first);
/// Quantizes y by the scale at the input `first` and the zero point that follows it.
Variable quantize_output(const Variable& y, const ForeignNode& node, std::size_t first,
                         DType dtype);

}  // namespace gradgraph::interop
