// Converting and transposing a tensor in chunks, between a file and memory. Not installed.
#pragma once

#include "graph/tensor.h"

namespace gradgraph {

/// A chunk stays in the L2 cache between being read, converted and transposed.
inline constexpr std::int64_t chunk_bytes = std::int64_t{256} << 10;

/// How many rows of `row_bytes` each to transpose at once.
std::int64_t get_transposition_row_count(std::int64_t row_bytes);

/// `Tensor::cast` into existing memory, for tensors with one element count.
void convert_elements(const Tensor& source, Tensor destination);

/// Whether converting can turn a finite value into an infinity.
bool can_overflow(DType from, DType to);
/// The first finite value of `source` that is infinite in `dtype`.
std::optional<double> find_overflow(const Tensor& source, DType dtype);

/// Writes the transpose of `rows` to the columns of `matrix` from `first_column` on.
void copy_rows_to_columns(const Tensor& rows, Tensor matrix, std::int64_t first_column);
/// The inverse.
void copy_columns_to_rows(const Tensor& matrix, std::int64_t first_column, Tensor rows);

/// The shape of a matrix's transpose.
Shape get_transposed_shape(const Shape& shape);

}  // namespace gradgraph
