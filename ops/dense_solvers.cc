// The kernels that are built on the LU and Cholesky factorizations.

#include <cmath>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "ops/decomposition_kernels.h"
#include "ops/dense_arrays.h"

namespace gradgraph::decompositions {
namespace {

using dense::ArrayMatrix;
using dense::Diagonal;
using dense::open_output;
using dense::read_input;
using dense::Triangle;

[[noreturn]] void fail_singular() { fail(ErrorCode::invalid_argument, "the matrix is singular"); }

void write_scalar(const Array& array, double value) {
  if (array.dtype == DType::f64) {
    array.values<double>()[0] = value;
  } else {
    array.values<float>()[0] = static_cast<float>(value);
  }
}

struct LuFactorization {
  explicit LuFactorization(const Array& array)
      : size(array.sizes[0]), packed(size, size), rows(size) {
    std::ranges::copy(ArrayMatrix(array, ArrayMatrix::Use::input).get_elements(), packed.data);
    sign = dense::factorize_lu(packed, {rows.data(), rows.size()});
  }

  /// A pivot that is within the rounding error of the terms subtracted from it has no significant
  /// digits. Unlike a condition number, that does not depend on how rows and columns are scaled.
  void require_nonsingular() const {
    const double rounding_error =
        std::numeric_limits<double>::epsilon() * static_cast<double>(size);
    for (std::int64_t i = 0; i < size; ++i) {
      double subtracted = 0;
      for (std::int64_t k = 0; k < i; ++k) subtracted += std::abs(packed(i, k) * packed(k, i));
      if (std::isfinite(subtracted) && std::abs(packed(i, i)) <= rounding_error * subtracted)
        fail_singular();
    }
  }

  /// Stores the solution for the right-hand side whose elements `get_element` gives.
  template <class GetElement>
  void solve(const ArrayMatrix& x, const GetElement& get_element) const {
    require_nonsingular();
    for (std::int64_t i = 0; i < size; ++i) {
      for (std::int64_t j = 0; j < x.columns; ++j) x(i, j) = get_element(rows[i], j);
    }
    dense::solve_triangular(packed, Triangle::lower, Diagonal::unit, x);
    dense::solve_triangular(packed, Triangle::upper, Diagonal::stored, x);
    x.store();
  }

  std::int64_t size;
  dense::Matrix packed;
  absl::FixedArray<std::int64_t> rows;
  int sign = 1;
};

}  // namespace

void solve(const KernelCall& call) {
  LuFactorization(call.inputs[0]).solve(open_output(call, 0), read_input(call, 1));
}

void inverse(const KernelCall& call) {
  LuFactorization(call.inputs[0]).solve(open_output(call, 0), std::equal_to());
}

void triangular_solve(const KernelCall& call) {
  const ArrayMatrix a = read_input(call, 0);
  const bool has_unit_diagonal = call.attribute<bool>("unit_diagonal");
  for (std::int64_t i = 0; i < a.rows && !has_unit_diagonal; ++i) {
    if (a(i, i) == 0) fail_singular();
  }
  const ArrayMatrix x = open_output(call, 0);
  std::ranges::copy(read_input(call, 1).get_elements(), x.data);
  dense::solve_triangular(a, call.attribute<bool>("upper") ? Triangle::upper : Triangle::lower,
                          has_unit_diagonal ? Diagonal::unit : Diagonal::stored, x);
  x.store();
}

void determinant(const KernelCall& call) {
  const LuFactorization factorization(call.inputs[0]);
  double product = factorization.sign;
  for (std::int64_t i = 0; i < factorization.size; ++i) product *= factorization.packed(i, i);
  write_scalar(call.outputs[0], product);
}

void signed_log_determinant(const KernelCall& call) {
  const LuFactorization factorization(call.inputs[0]);
  double sign = factorization.sign;
  double logarithm = 0;
  for (std::int64_t i = 0; i < factorization.size; ++i) {
    const double pivot = factorization.packed(i, i);
    sign *= pivot > 0 ? 1 : pivot < 0 ? -1 : pivot;
    logarithm += std::log(std::abs(pivot));
  }
  write_scalar(call.outputs[0], sign);
  write_scalar(call.outputs[1], logarithm);
}

void cholesky(const KernelCall& call) {
  const ArrayMatrix factor = open_output(call, 0);
  dense::symmetrize(read_input(call, 0), factor);
  if (!dense::factorize_cholesky(factor))
    fail(ErrorCode::invalid_argument, "the matrix is not positive definite");
  dense::for_each_upper_element(factor.rows, [&](std::int64_t i, std::int64_t j) {
    factor(j, i) = std::exchange(factor(i, j), 0);
  });
  factor.store();
}

void lu(const KernelCall& call) {
  const LuFactorization factorization(call.inputs[0]);
  const ArrayMatrix lower = open_output(call, 0);
  const ArrayMatrix upper = open_output(call, 1);
  dense::for_each_upper_element(factorization.size, [&](std::int64_t i, std::int64_t j) {
    lower(i, j) = upper(j, i) = 0;
    lower(j, i) = i == j ? 1 : factorization.packed(j, i);
    upper(i, j) = factorization.packed(i, j);
  });
  lower.store();
  upper.store();
  std::ranges::copy(factorization.rows, call.output<std::int64_t>(2).begin());
}

}  // namespace gradgraph::decompositions
