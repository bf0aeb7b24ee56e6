// The product of one f32 row and a matrix that is read once, in place, at the memory's bandwidth.
#pragma once

#include "graph/dtype.h"

namespace gradgraph::engine::simd {

/// A dense row-major matrix of f32 or bf16.
struct GemvMatrix {
  const void* data;
  std::int64_t row_count;
  std::int64_t column_count;
};

/// Both are single-threaded.
struct Gemv {
  /// y[column] = the sum over rows of x[row] * matrix[row, column]
  void (*combine_rows)(const GemvMatrix& matrix, const float* x, float* y);
  /// y[row] = the sum over columns of matrix[row, column] * x[column]
  void (*dot_rows)(const GemvMatrix& matrix, const float* x, float* y);
};

Gemv get_gemv(DType matrix_dtype);

}  // namespace gradgraph::engine::simd
