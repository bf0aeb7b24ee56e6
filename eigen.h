// Conversions between tensors and Eigen's dense matrices and arrays. It needs Eigen on the include
// path, and no library but the core. Element (i, j) stays element (i, j) in any storage order.
#pragma once

#include <Eigen/Core>

#include "base/error.h"
#include "graph/tensor.h"

namespace gradgraph {

/// The Eigen type that has a tensor's layout.
template <class T>
using RowMajorMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

namespace eigen_detail {

template <class Derived>
Shape get_shape(const Eigen::DenseBase<Derived>& matrix) {
  return Derived::IsVectorAtCompileTime ? Shape{matrix.size()}
                                        : Shape{matrix.rows(), matrix.cols()};
}

/// The rows and the columns. Rank 1 is a column.
inline std::pair<Eigen::Index, Eigen::Index> get_matrix_sizes(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.rank() > 2) {
    throw Error(
        ErrorCode::shape_mismatch,
        "an Eigen matrix needs a tensor of rank 2 or less, not " + to_string(tensor.type()));
  }
  if (shape.rank() == 2) return {shape[0].size(), shape[1].size()};
  return {tensor.element_count(), 1};
}

/// Whether `size` suits a dimension with these compile-time values, which may be Eigen::Dynamic.
constexpr bool fits_dimension(Eigen::Index size, int fixed_size, int max_size) {
  return (fixed_size == Eigen::Dynamic || size == fixed_size) &&
         (max_size == Eigen::Dynamic || size <= max_size);
}

}  // namespace eigen_detail

/// A copy of a matrix, an array, a block or an expression, with the dtype of its scalars. It has
/// rank 1 if the type is a vector, and otherwise rank 2.
template <class Derived, Number T = Derived::Scalar>
Tensor from_eigen(const Eigen::DenseBase<Derived>& matrix) {
  Tensor tensor = Tensor::uninitialized(eigen_detail::get_shape(matrix), dtype_of<T>());
  Eigen::Map<RowMajorMatrix<T>>(tensor.mutable_values<T>().data(), matrix.rows(), matrix.cols())
      .noalias() = matrix.derived().matrix();
  return tensor;
}

/// The same without a copy, for a vector or a row-major matrix that outlives the tensor. Throws
/// unless its elements are contiguous. It is read-only if they are const.
template <class Matrix>
Tensor borrow_eigen(Matrix& matrix) {
  static_assert(Matrix::IsRowMajor || Matrix::IsVectorAtCompileTime,
                "a tensor is row-major: copy a column-major matrix with from_eigen");
  const bool is_contiguous =
      (matrix.innerSize() <= 1 || matrix.innerStride() == 1) &&
      (matrix.outerSize() <= 1 || matrix.outerStride() == matrix.innerSize());
  if (!is_contiguous) {
    throw Error(ErrorCode::invalid_argument,
                "borrow_eigen needs contiguous elements: copy this block with from_eigen");
  }
  return Tensor::borrow(std::span(matrix.data(), matrix.size()), eigen_detail::get_shape(matrix));
}

/// A copy as this matrix or array type, converted to its scalars. A tensor of rank 1 is a column,
/// or a row if the type is one. Throws if the rank is above 2, or a fixed size differs.
template <class Matrix = Eigen::MatrixXd>
Matrix to_eigen(const Tensor& tensor) {
  using T = Matrix::Scalar;
  auto [rows, columns] = eigen_detail::get_matrix_sizes(tensor);
  if (Matrix::RowsAtCompileTime == 1 && tensor.shape().rank() == 1) std::swap(rows, columns);
  if (!eigen_detail::fits_dimension(rows, Matrix::RowsAtCompileTime,
                                    Matrix::MaxRowsAtCompileTime) ||
      !eigen_detail::fits_dimension(columns, Matrix::ColsAtCompileTime,
                                    Matrix::MaxColsAtCompileTime)) {
    const Shape expected{static_cast<int>(Matrix::MaxRowsAtCompileTime),
                         static_cast<int>(Matrix::MaxColsAtCompileTime)};
    throw Error(
        ErrorCode::shape_mismatch,
        to_string(tensor.type()) + " does not fit an Eigen type of shape " + to_string(expected));
  }
  const Tensor converted = tensor.dtype() == dtype_of<T>() ? tensor : tensor.cast(dtype_of<T>());
  return Eigen::Map<const RowMajorMatrix<T>>(converted.values<T>().data(), rows, columns);
}

/// A view of the tensor, which must outlive it. T must be its element type, and rank 1 is a column.
template <Number T>
Eigen::Map<const RowMajorMatrix<T>> as_eigen(const Tensor& tensor) {
  const auto [rows, columns] = eigen_detail::get_matrix_sizes(tensor);
  return {tensor.values<T>().data(), rows, columns};
}
template <Number T>
void as_eigen(const Tensor&&) = delete;  // The view would dangle: use to_eigen.

/// The same for writing.
template <Number T>
Eigen::Map<RowMajorMatrix<T>> as_mutable_eigen(Tensor& tensor) {
  const auto [rows, columns] = eigen_detail::get_matrix_sizes(tensor);
  return {tensor.mutable_values<T>().data(), rows, columns};
}

}  // namespace gradgraph
