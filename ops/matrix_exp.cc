// Scaling and squaring of a Taylor polynomial, which needs only matmuls.

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/control_flow.h"
#include "ops/creation.h"
#include "ops/decomposition.h"
#include "ops/linear_algebra.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// The polynomial has degree 19, which is exact to rounding up to a norm of 1.
constexpr int block_size = 5;
constexpr int block_count = 4;

/// The base-2 logarithm of each matrix's infinity norm.
Variable compute_log_norm(const Variable& a) {
  const Variable row_sums = sum(abs(stop_gradient(a)), -1, {.keep_dims = true});
  return std::numbers::log2e * log(maximum(max(row_sums, -2, {.keep_dims = true}), 0));
}

/// The Paterson-Stockmeyer scheme: Horner's rule in the last of `powers`, on blocks of the others.
Variable evaluate_taylor_polynomial(const Variables& powers) {
  std::vector<double> coefficients{1};
  for (int k = 1; k < block_size * block_count; ++k)
    coefficients.push_back(coefficients.back() / k);
  Variable total;
  for (int block = block_count - 1; block >= 0; --block) {
    Variables terms;
    if (total.defined()) terms.push_back(matmul(total, powers[block_size]));
    for (int k = block_size - 1; k >= 0; --k)
      terms.push_back(coefficients[block * block_size + k] * powers[k]);
    total = add_n(terms);
  }
  return total;
}

}  // namespace

Variable matrix_exp(const Input& a) {
  if (!is_floating(a.dtype()))
    fail(ErrorCode::dtype_mismatch, "matrix_exp takes floating-point values, not ", a);
  if (a.shape().rank() < 2 || !compatible(a.shape()[-1], a.shape()[-2]))
    fail(ErrorCode::shape_mismatch, "matrix_exp takes square matrices, not ", a);
  Variables powers{eye(cast(a, DType::f64)), cast(a, DType::f64)};
  for (int k = 2; k <= block_size; ++k) powers.push_back(matmul(powers.back(), powers[1]));

  // The norms of two consecutive powers bound the remainder. For a non-normal matrix they can need
  // far fewer squarings than its own norm, and each squaring doubles the rounding error.
  const Variable log_norm = maximum(compute_log_norm(powers[block_size - 1]) / (block_size - 1),
                                    compute_log_norm(powers[block_size]) / block_size);
  const Variable squarings = where(is_finite(log_norm), maximum(ceil(log_norm), 0), 0);
  const Variable scale = pow(0.5, squarings);
  Variable factor = scale;
  for (int k = 1; k <= block_size; ++k, factor *= scale) powers[k] *= factor;

  const auto square_matrices = [&](const Variables& carries) {
    return Variables{where(carries[1] > 0, matmul(carries[0], carries[0]), carries[0]),
                     carries[1] - 1};
  };
  const Variable result =
      while_loop([](const Variables& carries) { return any(carries[1] > 0); }, square_matrices,
                 {evaluate_taylor_polynomial(powers), squarings})[0];
  return cast(result, a.dtype());
}

}  // namespace gradgraph
