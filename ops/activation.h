// Activation functions. All take floats and propagate NaN.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// max(x, 0). Its gradient at 0 is 0.
Variable relu(const Input& x);
/// min(relu(x), 6). Its gradient at 6 is 0.
Variable relu6(const Input& x);
/// x where it is positive, and elsewhere slope * x, which gives the gradient at 0.
Variable leaky_relu(const Input& x, double slope = 0.01);
/// x where it is positive, and elsewhere alpha * (exp(x) - 1), which gives the gradient at 0.
Variable elu(const Input& x, double alpha = 1);
/// 1 / (1 + exp(-x)), without overflow.
Variable sigmoid(const Input& x);
/// log(1 + exp(x)), without overflow.
Variable softplus(const Input& x);
/// x * sigmoid(x).
Variable silu(const Input& x);
/// x times the normal distribution function of x.
Variable gelu(const Input& x);
/// GELU's approximation by tanh.
Variable gelu_tanh(const Input& x);

/// exp(x) over its sum along an axis, and the logarithm of that. Neither overflows. An element of
/// -inf gets the probability 0.
Variable softmax(const Input& x, std::int64_t axis = -1);
Variable log_softmax(const Input& x, std::int64_t axis = -1);

/// x where it is positive, and x * slopes elsewhere. The slopes broadcast, and can be trained.
Variable prelu(const Input& x, const Input& slopes);
/// relu(x) and relu(-x), concatenated along an axis.
Variable crelu(const Input& x, std::int64_t axis = -1);
/// The scaled ELU that keeps a mean of 0 and a variance of 1.
Variable selu(const Input& x);
/// clip(slope * x + 0.5, 0, 1). PyTorch's has the slope 1/6.
Variable hard_sigmoid(const Input& x, double slope = 0.2);
/// clip(x, -1, 1). Here and in `hard_sigmoid`, the gradient at a corner is the slope's.
Variable hard_tanh(const Input& x);
/// x * hard_sigmoid(x, 1/6).
Variable hard_swish(const Input& x);
/// -softplus(-x), which stays finite where sigmoid(x) rounds to 0.
Variable log_sigmoid(const Input& x);
/// x / (1 + |x|).
Variable softsign(const Input& x);
/// x * tanh(softplus(x)).
Variable mish(const Input& x);
/// GELU's approximation x * sigmoid(1.702 x).
Variable gelu_sigmoid(const Input& x);
/// 1.7159 t(2x / 3), where t(y) is sign(y) (1 - 1 / (1 + |y| + y^2 + 1.41645 y^4)).
Variable rational_tanh(const Input& x);
/// relu(tanh(x)).
Variable rectified_tanh(const Input& x);

}  // namespace gradgraph
