// Blocked linear algebra in f64, on the threads that the back end lends. Not installed.
#pragma once

#include <absl/container/fixed_array.h>

#include <cstdint>
#include <span>

namespace gradgraph::dense {

inline constexpr std::int64_t lane_count = 4;
using Vector [[gnu::vector_size(lane_count * sizeof(double))]] = double;

/// Accesses consecutive doubles at any address.
struct [[gnu::packed, gnu::may_alias]] StoredVector {
  Vector value;
};

/// A strided view. A matrix that a function writes must have a column stride of 1.
struct MatrixView {
  double& operator()(std::int64_t row, std::int64_t column) const {
    return data[row * row_stride + column * column_stride];
  }
  MatrixView get_rows(std::int64_t first, std::int64_t count) const {
    return {data + first * row_stride, count, columns, row_stride, column_stride};
  }
  MatrixView get_columns(std::int64_t first, std::int64_t count) const {
    return {data + first * column_stride, rows, count, row_stride, column_stride};
  }
  /// The rows and columns from `first` on.
  MatrixView get_trailing(std::int64_t first) const {
    return get_rows(first, rows - first).get_columns(first, columns - first);
  }
  MatrixView get_leading(std::int64_t count) const {
    return get_rows(0, count).get_columns(0, count);
  }
  MatrixView transpose() const { return {data, columns, rows, column_stride, row_stride}; }

  double* data;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t row_stride;
  std::int64_t column_stride = 1;
};

/// A row-major matrix that owns its uninitialized elements. A small one allocates nothing.
class Matrix : public MatrixView {
 public:
  Matrix(std::int64_t row_count, std::int64_t column_count)
      : MatrixView{nullptr, row_count, column_count, column_count},
        elements_(row_count * column_count) {
    data = elements_.data();
  }
  Matrix(const Matrix&) = delete;
  Matrix& operator=(const Matrix&) = delete;
  ~Matrix() = default;

  std::span<double> get_elements() { return {elements_.data(), elements_.size()}; }

 private:
  absl::FixedArray<double, 144> elements_;
};

/// Either may be transposed.
void copy_matrix(const MatrixView& source, const MatrixView& destination);

/// c -= a b
void subtract_product(const MatrixView& c, const MatrixView& a, const MatrixView& b);

enum class Triangle : std::uint8_t { lower, upper };
enum class Diagonal : std::uint8_t { stored, unit };

/// Replaces `b` by the x for which a x = b. The other triangle of `a` is not read.
void solve_triangular(const MatrixView& a, Triangle triangle, Diagonal diagonal,
                      const MatrixView& b);

/// Replaces the upper triangle of a symmetric `a` by the U with U^T U = a, and overwrites parts of
/// the lower one. Returns whether `a` is positive definite or has NaN.
bool factorize_cholesky(const MatrixView& a);

/// Replaces a square `a` by L below the diagonal and U, with partial pivoting. Row i of L U is row
/// `rows[i]` of `a`. Returns the permutation's sign.
int factorize_lu(const MatrixView& a, std::span<std::int64_t> rows);

/// For a finite symmetric `a`, which is overwritten: ascending eigenvalues, and vectors in columns.
/// Returns whether the iteration converged.
bool compute_eigensystem(const MatrixView& a, std::span<double> values, const MatrixView& vectors);

/// The thin a = u diag(values) v^T with descending values, for a finite `a` that is not wide and is
/// overwritten. Returns whether the iteration converged.
bool compute_svd(const MatrixView& a, const MatrixView& u, std::span<double> values,
                 const MatrixView& v);

}  // namespace gradgraph::dense
