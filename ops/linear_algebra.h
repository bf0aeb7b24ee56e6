// Matrix products.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// NumPy's matmul: the last two axes multiply and the others broadcast. A vector is a row on the
/// left and a column on the right, and that axis is dropped from the result. It takes floats or
/// integers of one dtype.
Variable matmul(const Input& a, const Input& b);

/// matmul(x, weights) + bias, and the same through a ReLU.
Variable linear(const Input& x, const Input& weights, const Input& bias);
Variable relu_linear(const Input& x, const Input& weights, const Input& bias);

/// NumPy's einsum, such as "bij,bjk->bik": with ellipses, repeated letters, and an output that may
/// be implicit. Pairs become matrix products, the one with the smallest result first. It takes at
/// most 32 operands.
Variable einsum(std::string_view equation, OperandList inputs, const CallSite& site = {});
/// Sums products over pairs of axes. The result has a's other axes, and then b's.
Variable tensordot(const Input& a, const Input& b, const Integers& a_axes, const Integers& b_axes);

}  // namespace gradgraph
