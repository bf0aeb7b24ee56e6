// Element-wise arithmetic. Operands broadcast as in NumPy and must have one dtype.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// a + b, a - b and a * b. They take any dtype but bool, and integers wrap on overflow.
Variable add(const Operand& a, const Operand& b);
Variable subtract(const Operand& a, const Operand& b);
Variable multiply(const Operand& a, const Operand& b);
/// Integers truncate toward zero, and dividing them by zero is an error.
Variable divide(const Operand& a, const Operand& b);
/// -x. Unsigned integers wrap.
Variable negative(const Input& x);
/// For floats, as C's `pow`. At base 0 the exponent's gradient is 0, and at exponent 0 the base's.
Variable pow(const Operand& base, const Operand& exponent);

/// For any dtype. NaN if either is. On a tie, each gets half the gradient.
Variable maximum(const Operand& a, const Operand& b);
Variable minimum(const Operand& a, const Operand& b);
/// minimum(maximum(x, low), high). x gets the gradient wherever low <= x <= high.
Variable clip(const Input& x, const Operand& low, const Operand& high);

/// a * b, but 0 wherever a is 0, even if b is NaN or infinite. Gradient rules scale by it, so that
/// an unselected branch cannot propagate NaN into a gradient. Its derivatives are those of a
/// product.
Variable multiply_or_zero(const Operand& a, const Operand& b);

/// The exact remainder with the sign of a, as C's `fmod` and `%` give it.
Variable fmod(const Operand& a, const Operand& b);
/// Python's `%` and `//`: the remainder has the sign of b, and the quotient rounds down.
Variable floor_mod(const Operand& a, const Operand& b);
Variable floor_divide(const Operand& a, const Operand& b);
/// (a - b)^2.
Variable squared_difference(const Operand& a, const Operand& b);

/// The sum, the mean and the maximum of one or more values. Ties share the gradient equally.
Variable add_n(OperandList values, const CallSite& site = {});
Variable mean_n(OperandList values, const CallSite& site = {});
Variable maximum_n(OperandList values, const CallSite& site = {});
/// Which of them is the first NaN, or else the first maximum: an i64.
Variable argmax_n(OperandList operands, const CallSite& site = {});

/// The same as the functions above.
inline Variable operator+(const Operand& a, const Operand& b) { return add(a, b); }
inline Variable operator-(const Operand& a, const Operand& b) { return subtract(a, b); }
inline Variable operator*(const Operand& a, const Operand& b) { return multiply(a, b); }
inline Variable operator/(const Operand& a, const Operand& b) { return divide(a, b); }
inline Variable operator-(const Input& x) { return negative(x); }

/// These rebind `a` to a new variable. They change no value.
inline Variable& operator+=(Variable& a, const Operand& b) { return a = add(a, b); }
inline Variable& operator-=(Variable& a, const Operand& b) { return a = subtract(a, b); }
inline Variable& operator*=(Variable& a, const Operand& b) { return a = multiply(a, b); }
inline Variable& operator/=(Variable& a, const Operand& b) { return a = divide(a, b); }

}  // namespace gradgraph
