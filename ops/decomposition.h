// Matrix decompositions and linear systems and in f64 whatever the dtype.
//
// A matrix is the last two axes, and the others are a batch. One that is singular to f64's
// precision is an error wherever an inverse is needed, and NaN propagates.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// x for which a x = b. `b` is a matrix, or has rank 1. Batches broadcast.
Variable solve(const Input& a, const Input& b);

struct TriangularOptions {
  /// Which triangle is read.
  bool upper = false;
  /// Takes the diagonal to be ones.
  bool unit_diagonal = false;
};
/// `solve` for a triangular `a`, whose other triangle is not read. A 0 on the diagonal is an error.
Variable triangular_solve(const Input& a, const Input& b, TriangularOptions options = {});

/// Of a square matrix. To multiply by it, `solve` is cheaper and more accurate.
Variable inverse(const Input& a);
/// Singular values below the largest, times the dtype's precision and the larger size, count as 0.
Variable pseudo_inverse(const Input& a);
/// The minimum-norm x that minimises |a x - b|^2 + ridge |x|^2.
Variable least_squares(const Input& a, const Input& b, double ridge = 0);

/// One for each square matrix, and 1 for an empty one. Its gradient is correct at singular matrices
/// too.
Variable determinant(const Input& a);
struct SignedLogarithm {
  Variable sign;
  Variable log_abs;
};
/// Neither overflows. A singular matrix gives 0 and -inf.
SignedLogarithm signed_log_determinant(const Input& a);
/// NaN where the determinant is negative.
Variable log_determinant(const Input& a);

/// The lower triangular L with L L^T = (a + a^T) / 2. It is an error unless that is positive
/// definite.
Variable cholesky(const Input& a);
/// `solve` for the matrix whose `cholesky` factor is `lower`.
Variable cholesky_solve(const Input& lower, const Input& b);

/// The matrix exponential of a square matrix, whose elements must be below 1e60 in magnitude.
Variable matrix_exp(const Input& a);

struct Lu {
  Variable lower;  ///< With ones on its diagonal.
  Variable upper;
  Variable rows;  ///< Row i of lower * upper is row `rows[i]` of the input.
};
/// Of a square matrix, with partial pivoting.
Lu lu(const Input& a);

/// With k the smaller size, a factor that has orthonormal columns has k of them, or is square.
enum class Factors : std::uint8_t {
  thin,
  full,  ///< The additional columns are not unique, so these have no gradient.
};

struct Qr {
  Variable q;
  Variable r;  ///< Upper triangular, with no negative element on its diagonal.
};
/// a = q r for a matrix of any shape, where q has orthonormal columns.
Qr qr(const Input& a, Factors factors = Factors::thin);

/// a = u diag(values) v^T.
struct Svd {
  Variable u;
  Variable values;  ///< Descending.
  Variable v;       ///< The largest element of each column is positive.
};
/// Where singular values repeat, the vectors have no finite gradient.
Svd svd(const Input& a, Factors factors = Factors::thin);

struct Eigensystem {
  Variable values;   ///< Ascending.
  Variable vectors;  ///< In columns. The largest element of each is positive.
};
/// Of (a + a^T) / 2. Where eigenvalues repeat, the vectors have no finite gradient.
Eigensystem eigh(const Input& a);

}  // namespace gradgraph
