// Finding the terms of a matrix product that are exactly zero. The gradient at a padded or ignored
// position is a row of zeros, and a product may skip it wherever the other factor is finite.
#pragma once

#include "executor/backends/cpu/kernels/kernel.h"
#include "graph/dtype.h"

namespace gradgraph::engine {

/// Dense rows of f32 or f64.
struct MatrixRows {
  DType dtype;
  std::int64_t row_count;
  std::int64_t column_count;
  std::int64_t row_bytes;
};

/// Whether every element is 0 or -0. Returns early at the first row that is not.
bool is_all_zero(const MatrixRows& matrix, const std::byte* values);

/// Operands: x, y, and a bool for each row: whether its outer product in x' y is all zeros.
KernelPtr prepare_zero_term_mask(const MatrixRows& x, const MatrixRows& y, int threads);

}  // namespace gradgraph::engine
