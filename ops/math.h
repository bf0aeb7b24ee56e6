// Element-wise mathematical functions. All take floats. abs, sign, square, cube, reciprocal and
// heaviside also take integers.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// Its gradient at 0 is 0.
Variable abs(const Input& x);
/// -1, 0 or 1, and NaN for NaN. It has the gradient 0, as has all rounding.
Variable sign(const Input& x);
/// Down and up to an integer value, in x's dtype.
Variable floor(const Input& x);
Variable ceil(const Input& x);
/// Rounds half to even.
Variable round(const Input& x);

/// x * x and 1 / x.
Variable square(const Input& x);
Variable reciprocal(const Input& x);
/// NaN below 0. Its gradient at 0 is infinite.
Variable sqrt(const Input& x);
/// 1 / sqrt(x).
Variable rsqrt(const Input& x);

/// Overflows to infinity.
Variable exp(const Input& x);
/// exp(x) - 1, accurate near 0.
Variable expm1(const Input& x);
/// The natural logarithm: -inf at 0, and NaN below.
Variable log(const Input& x);
/// log(1 + x), accurate near 0.
Variable log1p(const Input& x);

/// Angles are in radians.
Variable sin(const Input& x);
Variable cos(const Input& x);
Variable tan(const Input& x);
/// These two range from -1 to 1. For the tails of erf, see `erfc`.
Variable tanh(const Input& x);
Variable erf(const Input& x);

/// x * x * x.
Variable cube(const Input& x);
/// Toward zero.
Variable trunc(const Input& x);
/// 1 where x is above `cutoff`, and 0 elsewhere.
Variable heaviside(const Input& x, double cutoff = 0);

/// In radians. The first two are NaN outside [-1, 1].
Variable asin(const Input& x);
Variable acos(const Input& x);
Variable atan(const Input& x);
/// The angle of the point (x, y), from -pi to pi. Its gradient at the origin is 0.
Variable atan2(const Operand& y, const Operand& x);
/// None overflows before its result does. acosh is NaN below 1, and atanh outside [-1, 1].
Variable sinh(const Input& x);
Variable cosh(const Input& x);
Variable asinh(const Input& x);
Variable acosh(const Input& x);
Variable atanh(const Input& x);

}  // namespace gradgraph
