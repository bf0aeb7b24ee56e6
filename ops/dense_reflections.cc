#include "ops/dense_reflections.h"

#include <algorithm>
#include <limits>

namespace gradgraph::dense {
namespace {

constexpr std::int64_t reflections_per_block = 72;

/// A block of reflections is I - V T V^T, where the inverse of T is the upper triangle of V^T V
/// with the reciprocal scales on its diagonal. Sets `weights` to T V^T x, or to T^T V^T x for the
/// transposed block. `block` holds V^T.
void compute_block_weights(const MatrixView& block, std::span<const double> scales,
                           const MatrixView& x, Triangle side, Matrix& weights) {
  for (std::int64_t k = 0; k < block.rows; ++k)
    std::fill_n(&block(k, 0), scales[k] == 0 ? k + 1 : k, 0.0);
  // Both are negated, which cancels in the solution.
  Matrix triangle(block.rows, block.rows);
  std::ranges::fill(triangle.get_elements(), 0.0);
  std::ranges::fill(weights.get_elements(), 0.0);
  subtract_product(triangle, block, block.transpose());
  for (std::int64_t k = 0; k < block.rows; ++k)
    triangle(k, k) = scales[k] == 0 ? 1 : -1 / scales[k];
  subtract_product(weights, block, x);
  solve_triangular(triangle, side, Diagonal::stored, weights);
}

}  // namespace

int normalize_magnitude(const MatrixView& a) {
  double largest = std::numeric_limits<double>::min();
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t j = 0; j < a.columns; ++j) largest = std::max(largest, std::abs(a(i, j)));
  }
  const int exponent = std::ilogb(largest);
  const double factor = std::ldexp(1.0, -exponent);
  for (std::int64_t i = 0; i < a.rows; ++i) {
    for (std::int64_t j = 0; j < a.columns; ++j) a(i, j) *= factor;
  }
  return exponent;
}

void apply_reflections(const MatrixView& vectors, std::span<const double> scales,
                       const MatrixView& x) {
  for (std::int64_t end = vectors.rows; end > 0; end -= reflections_per_block) {
    const std::int64_t first = std::max<std::int64_t>(end - reflections_per_block, 0);
    const MatrixView block = vectors.get_trailing(first).get_rows(0, end - first);
    const MatrixView rows = x.get_rows(first, block.columns);
    Matrix weights(block.rows, x.columns);
    compute_block_weights(block, scales.subspan(first), rows, Triangle::upper, weights);
    subtract_product(rows, block.transpose(), weights);
  }
}

void reflect_rows(const MatrixView& vectors, std::span<const double> scales,
                  const MatrixView& rows) {
  for (std::int64_t first = 0; first < vectors.rows; first += reflections_per_block) {
    const MatrixView block = vectors.get_trailing(first).get_rows(
        0, std::min(reflections_per_block, vectors.rows - first));
    const MatrixView columns = rows.get_columns(first, block.columns);
    Matrix weights(block.rows, rows.rows);
    compute_block_weights(block, scales.subspan(first), columns.transpose(), Triangle::lower,
                          weights);
    subtract_product(columns, weights.transpose(), block);
  }
}

}  // namespace gradgraph::dense
