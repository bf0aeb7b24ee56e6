// Comparisons, logic and selection. Operands broadcast.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// The results are bool. A comparison with NaN is false, except for `not_equal`.
Variable equal(const Operand& a, const Operand& b);
Variable not_equal(const Operand& a, const Operand& b);
Variable less(const Operand& a, const Operand& b);
Variable less_equal(const Operand& a, const Operand& b);
Variable greater(const Operand& a, const Operand& b);
Variable greater_equal(const Operand& a, const Operand& b);
/// For any dtype: integers are always finite. NaN is neither finite nor infinite.
Variable is_nan(const Input& x);
Variable is_finite(const Input& x);
Variable is_infinite(const Input& x);

/// These take bool only, and compute both operands.
Variable logical_and(const Operand& a, const Operand& b);
Variable logical_or(const Operand& a, const Operand& b);
Variable logical_xor(const Operand& a, const Operand& b);
Variable logical_not(const Input& x);

/// `a` where the condition holds and `b` elsewhere. What is not selected affects neither the value
/// nor, through element-wise ops, the gradient. Two plain numbers give a weakly typed result,
/// as `Graph::constant` does. By itself it is f64 if the condition compares f64, and otherwise f32.
Variable where(const Input& condition, const Operand& a, const Operand& b);

/// The same as the functions above. For whether two handles are one variable, see `Variable::is`.
inline Variable operator==(const Operand& a, const Operand& b) { return equal(a, b); }
inline Variable operator!=(const Operand& a, const Operand& b) { return not_equal(a, b); }
inline Variable operator<(const Operand& a, const Operand& b) { return less(a, b); }
inline Variable operator<=(const Operand& a, const Operand& b) { return less_equal(a, b); }
inline Variable operator>(const Operand& a, const Operand& b) { return greater(a, b); }
inline Variable operator>=(const Operand& a, const Operand& b) { return greater_equal(a, b); }
/// These do not short-circuit.
inline Variable operator&&(const Operand& a, const Operand& b) { return logical_and(a, b); }
inline Variable operator||(const Operand& a, const Operand& b) { return logical_or(a, b); }
inline Variable operator!(const Input& x) { return logical_not(x); }

}  // namespace gradgraph
