// Complex values, stored as floats with a last axis of size 2: the real and the imaginary part.
//
// Sums, differences and products with a real scalar are the ordinary operators. The gradient of a
// real loss holds its derivatives by the two parts.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// real + i imaginary. The two broadcast, and one may be a number.
Variable make_complex(const Operand& real, const Operand& imaginary);
/// These two remove the last axis.
Variable real_part(const Input& z);
Variable imaginary_part(const Input& z);
/// Negates the imaginary part.
Variable complex_conjugate(const Input& z);

/// Element-wise a b and a / b, with broadcasting.
Variable complex_multiply(const Input& a, const Input& b);
Variable complex_divide(const Input& a, const Input& b);
/// The matrix product of [..., m, k, 2] and [..., k, n, 2].
Variable complex_matmul(const Input& a, const Input& b);
/// The complex exponential.
Variable complex_exp(const Input& z);

/// The modulus, without intermediate overflow or underflow, and the argument from -pi to pi. Both
/// remove the last axis, and have the gradient 0 at 0.
Variable complex_abs(const Input& z);
Variable complex_angle(const Input& z);

}  // namespace gradgraph
