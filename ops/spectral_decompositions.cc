// The decompositions that iterate: singular values and eigenvalues.

#include "ops/decomposition_kernels.h"
#include "ops/dense_arrays.h"
#include "ops/eigen.h"

// clang-format off
#include <Eigen/LU>
#include <Eigen/SVD>
// clang-format on

namespace gradgraph::decompositions {
namespace {

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Below this size, Jacobi's method is fast enough, and finds small singular values more
/// accurately.
constexpr Eigen::Index min_bidiagonalized_size = 16;

using RowMajorMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

dense::MatrixView get_view(RowMajorMatrix& a) { return {a.data(), a.rows(), a.cols(), a.cols()}; }

void require_converged(bool has_converged) {
  if (!has_converged) fail(ErrorCode::not_finite, "the iteration did not converge");
}

/// Makes the largest element of a column positive, and returns the sign that was applied.
double normalize_sign(Matrix& vectors, Eigen::Index column) {
  Eigen::Index largest = 0;
  vectors.col(column).cwiseAbs().maxCoeff(&largest);
  const double sign = vectors(largest, column) < 0 ? -1 : 1;
  vectors.col(column) *= sign;
  return sign;
}

/// The thin decomposition. It is all NaN unless the matrix is finite.
struct ThinSvd {
  explicit ThinSvd(const Matrix& a) {
    const Eigen::Index count = std::min(a.rows(), a.cols());
    u = Matrix::Constant(a.rows(), count, not_a_number);
    values = Eigen::VectorXd::Constant(count, not_a_number);
    v = Matrix::Constant(a.cols(), count, not_a_number);
    if (count == 0 || !a.allFinite()) return;
    if (count < min_bidiagonalized_size) {
      const Eigen::JacobiSVD<Matrix, Eigen::ComputeThinU | Eigen::ComputeThinV> factorization(a);
      require_converged(factorization.info() == Eigen::Success);
      u = factorization.matrixU();
      values = factorization.singularValues();
      v = factorization.matrixV();
    } else {
      const bool is_wide = a.rows() < a.cols();
      RowMajorMatrix tall = is_wide ? RowMajorMatrix(a.transpose()) : RowMajorMatrix(a);
      RowMajorMatrix left(tall.rows(), count);
      RowMajorMatrix right(count, count);
      require_converged(dense::compute_svd(get_view(tall), get_view(left),
                                           std::span(values.data(), count), get_view(right)));
      u = is_wide ? right : left;
      v = is_wide ? left : right;
    }
    for (Eigen::Index i = 0; i < count; ++i) u.col(i) *= normalize_sign(v, i);
  }

  Matrix u;
  Eigen::VectorXd values;
  Matrix v;
};

}  // namespace

void svd(const KernelCall& call) {
  const ThinSvd decomposition(read_matrix(call.inputs[0]));
  write_matrix(call.outputs[0], decomposition.u);
  write_matrix(call.outputs[1], decomposition.values);
  write_matrix(call.outputs[2], decomposition.v);
}

void eigh(const KernelCall& call) {
  const Eigen::Index size = call.inputs[0].sizes[0];
  RowMajorMatrix a(size, size);
  dense::symmetrize(dense::read_input(call, 0), get_view(a));
  if (!a.allFinite()) {
    for (const Array& output : call.outputs) fill_array(output, not_a_number);
    return;
  }
  const dense::ArrayMatrix values = dense::open_output(call, 0);
  RowMajorMatrix computed(size, size);
  require_converged(
      dense::compute_eigensystem(get_view(a), values.get_elements(), get_view(computed)));
  values.store();
  Matrix vectors = computed;
  for (Eigen::Index i = 0; i < size; ++i) normalize_sign(vectors, i);
  write_matrix(call.outputs[1], vectors);
}

void pseudo_inverse(const KernelCall& call) {
  const Array& a = call.inputs[0];
  ThinSvd decomposition(read_matrix(a));
  const double precision = a.dtype == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                 : std::numeric_limits<float>::epsilon();
  const double cutoff =
      decomposition.values[0] * precision * static_cast<double>(std::ranges::max(a.sizes));
  for (Eigen::Index i = 0; i < decomposition.values.size(); ++i)
    decomposition.v.col(i) *= decomposition.values[i] <= cutoff ? 0 : 1 / decomposition.values[i];
  write_matrix(call.outputs[0], decomposition.v * decomposition.u.transpose());
}

/// The determinant times the transposed inverse, or where that fails, each singular value replaced
/// by the product of the others.
void cofactors(const KernelCall& call) {
  const Matrix a = read_matrix(call.inputs[0]);
  const Eigen::PartialPivLU<Matrix> factorization(a);
  const Matrix adjugate = factorization.determinant() *
                          factorization.solve(Matrix(Matrix::Identity(a.rows(), a.rows())));
  if (factorization.determinant() != 0 && adjugate.allFinite())
    return write_matrix(call.outputs[0], adjugate.transpose());
  ThinSvd decomposition(a);
  const double sign = decomposition.u.determinant() * decomposition.v.determinant();
  for (Eigen::Index i = 0; i < a.rows(); ++i)
    decomposition.u.col(i) *= sign * decomposition.values.head(i).prod() *
                              decomposition.values.tail(a.rows() - i - 1).prod();
  write_matrix(call.outputs[0], decomposition.u * decomposition.v.transpose());
}

}  // namespace gradgraph::decompositions
