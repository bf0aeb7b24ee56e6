// Reading and writing at computed indices. One out of range is an error.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// `base`, combined with `updates` where `gather` would have read them. Every repeat of an index
/// counts, and in `scatter_update` the last one wins. Tied extrema share the gradient equally.
/// `scatter_divide` takes floats only.
Variable scatter_update(const Input& base, const Input& indices, const Input& updates,
                        std::int64_t axis = 0);
Variable scatter_subtract(const Input& base, const Input& indices, const Input& updates,
                          std::int64_t axis = 0);
Variable scatter_multiply(const Input& base, const Input& indices, const Input& updates,
                          std::int64_t axis = 0);
Variable scatter_divide(const Input& base, const Input& indices, const Input& updates,
                        std::int64_t axis = 0);
Variable scatter_max(const Input& base, const Input& indices, const Input& updates,
                     std::int64_t axis = 0);
Variable scatter_min(const Input& base, const Input& indices, const Input& updates,
                     std::int64_t axis = 0);

/// For axis 1, result[i, j] is x[i, indices[i, j]]. Off that axis, `indices` broadcasts to x.
Variable take_along_axis(const Input& x, const Input& indices, std::int64_t axis = -1);
/// `base` with `updates` written, or added, where `take_along_axis` would have read them.
Variable scatter_along_axis(const Input& base, const Input& indices, const Operand& updates,
                            std::int64_t axis = -1);
Variable scatter_add_along_axis(const Input& base, const Input& indices, const Operand& updates,
                                std::int64_t axis = -1);

/// The last axis of `indices`, whose size must be known, holds coordinates in x's first axes.
Variable gather_nd(const Input& x, const Input& indices);
/// `base` with `updates` written, or added, where `gather_nd` would have read them.
Variable scatter_nd(const Input& base, const Input& indices, const Input& updates);
Variable scatter_add_nd(const Input& base, const Input& indices, const Input& updates);

/// The list y for which y[x[i]] is i.
Variable invert_permutation(const Input& x);

}  // namespace gradgraph
