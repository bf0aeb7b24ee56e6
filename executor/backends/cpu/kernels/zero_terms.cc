#include "executor/backends/cpu/kernels/zero_terms.h"

#include <bit>

#include "executor/backends/cpu/kernels/simd/magnitude.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

template <class T, class Bits>
bool is_zero_row(const std::byte* row, std::int64_t count) {
  const auto* values = reinterpret_cast<const T*>(row);
  if (values[0] != 0 || values[count - 1] != 0) return false;
  Bits bits = 0;
  for (std::int64_t i = 0; i < count; ++i) bits |= std::bit_cast<Bits>(values[i]);
  return bits << 1 == 0;
}

bool is_zero_row(const MatrixRows& matrix, const std::byte* row) {
  return matrix.dtype == DType::f32 ? is_zero_row<float, std::uint32_t>(row, matrix.column_count)
                                    : is_zero_row<double, std::uint64_t>(row, matrix.column_count);
}

}  // namespace

bool is_all_zero(const MatrixRows& matrix, const std::byte* values) {
  for (std::int64_t row = 0; row < matrix.row_count; ++row) {
    if (!is_zero_row(matrix, values + row * matrix.row_bytes)) return false;
  }
  return true;
}

KernelPtr prepare_zero_term_mask(const MatrixRows& x, const MatrixRows& y, int threads) {
  return make_kernel([=, is_finite = simd::FiniteTest(x.dtype)](Pointers operands) {
    run_in_parallel(threads, [&](int part) {
      const Range rows = get_partition_range(x.row_count, part, threads);
      for (std::int64_t row = rows.begin; row < rows.end; ++row) {
        const std::byte* x_row = operands[0] + row * x.row_bytes;
        const std::byte* y_row = operands[1] + row * y.row_bytes;
        as<bool>(operands[2])[row] = (is_zero_row(y, y_row) && is_finite(x_row, x.column_count)) ||
                                     (is_zero_row(x, x_row) && is_finite(y_row, y.column_count));
      }
    });
  });
}

}  // namespace gradgraph::engine
