// Special functions of floats. They keep their relative accuracy far into the tails.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// 1 - erf(x).
Variable erfc(const Input& x);
/// exp(x^2) * erfc(x).
Variable erfcx(const Input& x);
/// The standard normal distribution function, and its logarithm.
Variable normal_cdf(const Input& x);
Variable log_normal_cdf(const Input& x);
/// The inverse of `normal_cdf`: infinite at 0 and 1, and NaN beyond.
Variable normal_quantile(const Input& p);

/// log |gamma(x)|.
Variable lgamma(const Input& x);
/// The derivative of `lgamma`.
Variable digamma(const Input& x);
/// The derivative of `digamma` of this order, from 0 to 100.
Variable polygamma(const Input& x, std::int64_t order);

/// The regularized incomplete gamma function P(a, x), and 1 - P(a, x): the two tails of the gamma
/// distribution. Here and below, the operands broadcast and all get gradients, and the result is
/// NaN outside the domain. The time grows as the square root of the largest parameter, and a run
/// fails if that exceeds 1e8.
Variable incomplete_gamma(const Operand& a, const Operand& x);
Variable upper_incomplete_gamma(const Operand& a, const Operand& x);
/// The regularized incomplete beta function: the beta distribution's probability below x.
Variable incomplete_beta(const Operand& a, const Operand& b, const Operand& x);

}  // namespace gradgraph
