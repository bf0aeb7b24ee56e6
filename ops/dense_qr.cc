// The QR decomposition by Householder reflections. It works on the transposed matrix, so that each
// column is contiguous, and halves the columns recursively.

#include "base/vectorized.h"
#include "ops/decomposition_kernels.h"
#include "ops/dense_arrays.h"
#include "ops/dense_reflections.h"

namespace gradgraph::decompositions {
namespace {

using dense::MatrixView;

/// Up to this many reflections are applied one at a time.
constexpr std::int64_t max_unblocked_count = 12;

void reflect(const double* vector, double scale, double* __restrict x, std::int64_t count) {
  const double weight = scale * dense::compute_dot(vector, x, count);
  for (std::int64_t i = 0; i < count; ++i) x[i] -= weight * vector[i];
}

class QrFactorization {
 public:
  /// Writes the upper triangle of `r`, apart from the signs of its rows.
  QrFactorization(const MatrixView& a, const MatrixView& r)
      : columns_(a.columns, a.rows),
        r_(r),
        scales_(std::min(a.rows, a.columns)),
        exponents_(a.columns) {
    dense::copy_matrix(a.transpose(), columns_);
    for (std::int64_t j = 0; j < a.columns; ++j)
      exponents_[j] = dense::normalize_magnitude(columns_.get_rows(j, 1));
    const std::int64_t count = std::ssize(scales_);
    factorize(0, count, a.columns);
    for (std::int64_t j = count; j < a.columns; ++j) store_column(j, count);
  }

  void compute_q(const MatrixView& q) {
    const std::int64_t count = std::ssize(scales_);
    if (count > max_unblocked_count) {
      set_identity(q);
      return dense::apply_reflections(columns_.get_rows(0, count), {scales_.data(), scales_.size()},
                                      q);
    }
    const dense::Matrix transposed(q.columns, q.rows);
    set_identity(transposed);
    run_vectorized([&] {
      for (std::int64_t j = 0; j < q.columns; ++j) {
        for (std::int64_t k = std::min(j + 1, count); k-- > 0;)
          reflect(&columns_(k, k), scales_[k], &transposed(j, k), q.rows - k);
      }
    });
    dense::copy_matrix(transposed.transpose(), q);
  }

 private:
  static void set_identity(const MatrixView& matrix) {
    std::fill_n(matrix.data, matrix.rows * matrix.columns, 0.0);
    for (std::int64_t i = 0; i < std::min(matrix.rows, matrix.columns); ++i) matrix(i, i) = 1;
  }

  void store_column(std::int64_t j, std::int64_t count) {
    const double factor = std::ldexp(1.0, exponents_[j]);
    for (std::int64_t i = 0; i < count; ++i) r_(i, j) = factor * columns_(j, i);
  }

  /// Computes the reflections from `first` to `last`, and applies them to the columns before `end`.
  void factorize(std::int64_t first, std::int64_t last, std::int64_t end) {
    if (last - first > max_unblocked_count) {
      const std::int64_t middle = (first + last) / 2;
      factorize(first, middle, middle);
      const MatrixView trailing = columns_.get_trailing(first);
      dense::reflect_rows(trailing.get_rows(0, middle - first),
                          {&scales_[first], scales_.size() - first},
                          trailing.get_rows(middle - first, end - middle));
      return factorize(middle, last, end);
    }
    run_vectorized([&] {
      for (std::int64_t k = first; k < last; ++k) {
        const std::int64_t count = columns_.columns - k;
        const dense::Reflection reflection = dense::make_reflection(&columns_(k, k), count);
        scales_[k] = reflection.scale;
        store_column(k, k);
        r_(k, k) = std::ldexp(reflection.result, exponents_[k]);
        for (std::int64_t j = k + 1; j < end; ++j)
          reflect(&columns_(k, k), reflection.scale, &columns_(j, k), count);
      }
    });
  }

  /// Row k becomes the vector of reflection k.
  dense::Matrix columns_;
  MatrixView r_;
  absl::FixedArray<double> scales_;
  /// Each column is divided by this power of two, so that its norm cannot overflow.
  absl::FixedArray<int> exponents_;
};

}  // namespace

void qr(const KernelCall& call) {
  const dense::ArrayMatrix q = dense::open_output(call, 0);
  const dense::ArrayMatrix r = dense::open_output(call, 1);
  std::ranges::fill(r.get_elements(), 0.0);
  QrFactorization(dense::read_input(call, 0), r).compute_q(q);
  absl::FixedArray<double> signs(q.columns, 1.0);
  for (std::int64_t i = 0; i < std::min(r.rows, r.columns); ++i) {
    signs[i] = r(i, i) < 0 ? -1 : 1;
    for (std::int64_t j = i; j < r.columns; ++j) r(i, j) *= signs[i];
  }
  for (std::int64_t i = 0; i < q.rows; ++i) {
    for (std::int64_t j = 0; j < q.columns; ++j) q(i, j) *= signs[j];
  }
  q.store();
  r.store();
}

}  // namespace gradgraph::decompositions
