// Ops on the bits of integers. Operands broadcast and have one dtype.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// C's &, |, ^ and ~. For bool there are the `logical_` ops.
Variable bitwise_and(const Operand& a, const Operand& b);
Variable bitwise_or(const Operand& a, const Operand& b);
Variable bitwise_xor(const Operand& a, const Operand& b);
Variable bitwise_not(const Input& x);

/// A count that is negative, or is the width or more, moves every bit out.
Variable shift_left(const Operand& x, const Operand& count);
/// Signed types fill with their sign.
Variable shift_right(const Operand& x, const Operand& count);
/// Circular shifts. The count is taken modulo the width.
Variable rotate_left(const Operand& x, const Operand& count);
Variable rotate_right(const Operand& x, const Operand& count);

/// The set bits of each element, in x's dtype.
Variable bit_count(const Input& x);
/// How many bits differ in all: an i64 scalar.
Variable bit_hamming_distance(const Operand& a, const Operand& b);

/// The same bits as another dtype of the same size, which is none of f16, bf16 and bool. It has no
/// gradient.
Variable bit_cast(const Input& x, DType dtype);

}  // namespace gradgraph
