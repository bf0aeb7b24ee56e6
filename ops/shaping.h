// Ops that change a value's shape or dtype, and not its elements.
#pragma once

#include "../graph/operand.h"
#include "axes.h"

namespace gradgraph {

/// A new variable with the value of x, through which the gradient flows. It costs nothing in a run.
Variable identity(const Input& x);
/// The value of x, through which no gradient flows.
Variable stop_gradient(const Input& x);
/// Integers wrap. A float becomes an integer by truncating and saturating, and NaN becomes 0.
Variable cast(const Input& x, DType dtype);

/// The sizes that x has in a run, as an i64 list. It needs x's shape only, never its value.
Variable shape_of(const Input& x);

/// `shape` may use the names of x's dimensions, and one -1 for an inferred size.
Variable reshape(const Input& x, const Shape& shape);
/// `sizes` is an integer list, with at most one -1.
Variable reshape(const Input& x, const Input& sizes);
/// A matrix: the axes before `axis` become its rows, and the others its columns.
Variable flatten(const Input& x, std::int64_t axis = 1);
/// Inserts axes of size 1 at these positions of the result.
Variable expand_dims(const Input& x, const Axes& axes);
/// Removes these axes, which must have size 1. The default is all that have, and leaves the rank
/// unknown unless x's shape is fully known.
Variable squeeze(const Input& x, const Axes& axes = {});

/// Axis i of the result is axis `order[i]` of x. The default reverses the axes.
Variable transpose(const Input& x, const Axes& order = {});
/// Swaps the last two axes.
Variable matrix_transpose(const Input& x);

/// x repeated as NumPy broadcasts it. `shape` must be fully known.
Variable broadcast_to(const Input& x, const Shape& shape);
/// The same with an integer list of sizes.
Variable broadcast_to(const Input& x, const Input& sizes);
/// x broadcast to the shape of `like`.
Variable broadcast_like(const Input& x, const Variable& like);
/// Undoes `broadcast_like`: sums x over the axes along which `like` broadcasts to it.
Variable sum_like(const Input& x, const Variable& like);
/// These have x's type, and need its shape only.
Variable zeros_like(const Input& x);
Variable ones_like(const Input& x);

}  // namespace gradgraph
