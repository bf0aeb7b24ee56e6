// Element-wise kernels and reductions all iterate over a grid of rows and columns.
#pragma once

#include <array>

#include "executor/backends/cpu/kernels/kernel.h"
#include "executor/ir/elementwise_op.h"

namespace gradgraph::engine {

inline constexpr std::size_t max_grid_operands = 10;

/// Strides are in bytes, for the inputs and then the output. Except in copies, a column stride is
/// the element's size, or 0 for an input that is broadcast along a row.
struct Grid {
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::array<std::int64_t, max_grid_operands> row_strides{};
  std::array<std::int64_t, max_grid_operands> column_strides{};
};

using MapFactory = KernelPtr (*)(const Grid&);

enum class Product : std::uint8_t { none, plain, or_zero };

struct Reducer {
  /// `add`, `multiply`, `maximum` or `minimum`.
  ElementwiseOp function;
  DType dtype;
  /// Whether each row gives one result. Otherwise each column does.
  bool along_rows;
  /// Whether there are two inputs, whose product is summed.
  Product product;
};

/// A table of [outer, rows, inner] elements, of which `count` rows are selected in each outer part.
struct RowSelection {
  std::int64_t outer;
  std::int64_t rows;
  std::int64_t inner;
  std::int64_t count;
};

}  // namespace gradgraph::engine
