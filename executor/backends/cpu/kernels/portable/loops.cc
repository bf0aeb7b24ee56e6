#include "executor/backends/cpu/kernels/portable/loops.h"

#include <cstring>

#include "graph/convert.h"

namespace gradgraph::engine::portable {
namespace {

template <std::size_t Size>
KernelPtr make_strided_copy(Grid grid) {
  // Starting a row costs as much as several elements.
  constexpr std::int64_t min_efficient_row_length = 8;
  if (grid.columns < min_efficient_row_length && grid.rows > grid.columns) {
    std::swap(grid.rows, grid.columns);
    std::swap(grid.row_strides, grid.column_strides);
  }
  return make_kernel([grid](Pointers operands) {
    const std::int64_t from_step = grid.column_strides[0];
    const std::int64_t to_step = grid.column_strides[1];
    for (std::int64_t row = 0; row < grid.rows; ++row) {
      const std::byte* from = operands[0] + row * grid.row_strides[0];
      std::byte* to = operands[1] + row * grid.row_strides[1];
#pragma GCC unroll 4
      for (std::int64_t remaining = grid.columns; remaining > 0;
           --remaining, from += from_step, to += to_step)
        std::memcpy(to, from, Size);
    }
  });
}

}  // namespace

KernelPtr prepare_copy(DType dtype, const Grid& grid) {
  return visit_dtype(dtype, [&]<class T>(T) { return make_strided_copy<sizeof(T)>(grid); });
}

}  // namespace gradgraph::engine::portable
