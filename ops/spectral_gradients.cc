// The vectors' gradients divide by differences of eigenvalues or singular values. Where two values
// are equal up to rounding, that quotient is noise. The rules then give NaN, unless the result uses
// neither of the two vectors. ' is the transpose.

#include "ops/spectral_gradients.h"

#include <limits>

#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/linear_algebra.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

using In = const Variable&;

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
/// As a fraction of the largest value: a thousand times the error of the f64 decomposition.
constexpr double decomposition_resolution = 0x1p-42;
/// As a fraction of a value in f32: at this gap, its rounding changes the quotient by 1%.
constexpr double f32_resolution = 0x1p-17;

Variable as_row(In list) { return expand_dims(list, -2); }
Variable as_column(In list) { return expand_dims(list, -1); }

/// For each value, the smallest difference from it that is more than rounding error.
Variable compute_resolution(In values) {
  const Variable magnitudes = abs(stop_gradient(values));
  return decomposition_resolution * max(magnitudes, -1, {.keep_dims = true}) +
         (values.dtype() == DType::f64 ? 0 : f32_resolution) * magnitudes;
}

/// Whether each column has a non-zero element.
Variable find_used_columns(In gradient) { return any(gradient != 0, -2); }

/// The antisymmetric part of vectors' * gradient, with element [i, j] over values[j] - values[i].
/// `value_gradient` may be undefined.
Variable compute_rotation_term(In vectors, In gradient, In values, In value_gradient) {
  const Variable gaps = as_row(values) - as_column(values);
  const Variable is_diagonal = positions(gaps, -1) == positions(gaps, -2);
  const Variable resolution = compute_resolution(values);
  const Variable is_repeated = logical_and(
      logical_not(is_diagonal), abs(gaps) <= maximum(as_row(resolution), as_column(resolution)));
  const Variable is_used = find_used_columns(gradient);
  Variable is_pair_used = logical_or(as_row(is_used), as_column(is_used));
  if (value_gradient.defined())
    is_pair_used = logical_or(is_pair_used, as_row(value_gradient) != as_column(value_gradient));

  const Variable inner = matmul(matrix_transpose(vectors), gradient);
  const Variable divisors = where(is_repeated, not_a_number, where(is_diagonal, 1, gaps));
  // The numerator of a used pair can be exactly 0, as the gap is.
  return where(logical_and(is_repeated, is_pair_used), not_a_number,
               multiply_or_zero(inner - matrix_transpose(inner), reciprocal(divisors)));
}

/// The contribution of U's gradient. V's is the transpose, with the roles swapped.
Variable compute_side_gradient(In vectors, In gradient, In other, In values, In value_gradient) {
  const Variable sums = as_row(values) + as_column(values);
  const Variable subspace_part =
      matmul(vectors, compute_rotation_term(vectors, gradient, values, value_gradient) *
                          (as_row(values) / where(sums == 0, 1, sums)));

  // Square factors have no orthogonal complement. Otherwise a value of 0 is repeated in it.
  const Variable is_tall =
      extent(vectors, -2).scalar(vectors) > extent(vectors, -1).scalar(vectors);
  const Variable is_zero = values <= compute_resolution(values);
  Variable is_used = find_used_columns(gradient);
  if (value_gradient.defined()) is_used = logical_or(is_used, value_gradient != 0);
  const Variable residual = gradient - matmul(vectors, matmul(matrix_transpose(vectors), gradient));
  const Variable orthogonal_part =
      where(as_row(logical_and(is_zero, is_used)), not_a_number,
            multiply_or_zero(residual, as_row(reciprocal(where(is_zero, not_a_number, values)))));
  return matmul(subspace_part + where(is_tall, orthogonal_part, 0), matrix_transpose(other));
}

}  // namespace

Variables differentiate_svd(const DiffContext& context) {
  In u = context.outputs[0];
  In values = context.outputs[1];
  In v = context.outputs[2];
  In value_gradient = context.upstreams[1];
  Variables terms;
  if (context.upstreams[0].defined())
    terms.push_back(compute_side_gradient(u, context.upstreams[0], v, values, value_gradient));
  if (value_gradient.defined())
    terms.push_back(matmul(u * as_row(value_gradient), matrix_transpose(v)));
  if (context.upstreams[2].defined()) {
    terms.push_back(matrix_transpose(
        compute_side_gradient(v, context.upstreams[2], u, values, value_gradient)));
  }
  return {add_n(terms)};
}

Variables differentiate_eigh(const DiffContext& context) {
  In vectors = context.outputs[1];
  In value_gradient = context.upstreams[0];
  Variables terms;
  if (value_gradient.defined()) terms.push_back(vectors * as_row(value_gradient));
  if (context.upstreams[1].defined()) {
    terms.push_back(0.5 *
                    matmul(vectors, compute_rotation_term(vectors, context.upstreams[1],
                                                          context.outputs[0], value_gradient)));
  }
  return {matmul(add_n(terms), matrix_transpose(vectors))};
}

}  // namespace gradgraph
