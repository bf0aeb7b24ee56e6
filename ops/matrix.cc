#include "ops/matrix.h"

#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/scatter.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// Where each column lies at least `offset` to the right of the main diagonal.
Variable is_above_diagonal(const Variable& x, std::int64_t offset) {
  return positions(x, -1) >= positions(x, -2) + std::clamp(offset, -max_elements, max_elements);
}

Extents get_batch_extents(const Variable& x) { return extents(x, 0, x.shape().rank() - 2); }

/// Indices into the last axis of `flatten_matrices(x)`.
Variable get_diagonal_indices(const Variable& x) {
  return iota(x, min_extent(extent(x, -1), extent(x, -2))) * (extent(x, -1) + 1).scalar(x);
}

Variable flatten_matrices(const Variable& x) {
  return reshaped(x, concat_extents(get_batch_extents(x), {extent(x, -2) * extent(x, -1)}));
}

}  // namespace

Variable diag(const Input& x) {
  return set_diagonal(make_filled(x, concat_extents(extents(x), {extent(x, -1)}), 0), x);
}

Variable diagonal(const Input& x) {
  return gather(flatten_matrices(x), get_diagonal_indices(x), -1);
}

Variable set_diagonal(const Input& x, const Input& values) {
  return reshape(scatter_update(flatten_matrices(x), get_diagonal_indices(x),
                                broadcast_like(values, diagonal(x)), -1),
                 shape_of(x));
}

Variable trace(const Input& x) { return sum(diagonal(x), -1); }
Variable triu(const Input& x, std::int64_t offset) {
  return where(is_above_diagonal(x, offset), x, 0);
}
Variable tril(const Input& x, std::int64_t offset) {
  return where(is_above_diagonal(x, std::min(offset, max_elements) + 1), 0, x);
}

Variable band_part(const Input& x, std::int64_t below, std::int64_t above) {
  const auto bound = [](std::int64_t count) {
    return count < 0 ? max_elements : std::min(count, max_elements);
  };
  return where(logical_and(is_above_diagonal(x, -bound(below)),
                           logical_not(is_above_diagonal(x, bound(above) + 1))),
               x, 0);
}

Variable cross(const Input& a, const Input& b) {
  const auto components = [](const Variable& x) {
    merge(x.shape()[-1], 3, "cross: the size of the last axis and 3");
    return unstack(reshaped(x, concat_extents(extents(x, 0, x.shape().rank() - 1), {3})), -1);
  };
  const Variables u = components(a);
  const Variables v = components(b);
  return stack({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]},
               -1);
}

}  // namespace gradgraph
