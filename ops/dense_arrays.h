// Conversion between a kernel's arrays and matrices in f64. Not installed.
#pragma once

#include <algorithm>

#include "graph/kernel_call.h"
#include "ops/dense_matrix.h"

namespace gradgraph::dense {

/// The matrix of an f64 array itself, or a copy of an f32 array's.
class ArrayMatrix : public MatrixView {
 public:
  enum class Use : std::uint8_t { input, output };

  /// A rank-1 array is one row.
  ArrayMatrix(const Array& array, Use use)
      : MatrixView{static_cast<double*>(array.data), array.sizes.size() > 1 ? array.sizes[0] : 1,
                   array.sizes.back(), array.sizes.back()},
        array_(array),
        widened_(array.dtype == DType::f64 ? 0 : rows, columns) {
    if (array.dtype == DType::f64) return;
    data = widened_.data;
    if (use == Use::input) std::ranges::copy(array.values<float>(), data);
  }

  std::span<double> get_elements() const { return {data, array_.count}; }
  /// Completes an output.
  void store() const {
    if (array_.dtype == DType::f64) return;
    std::ranges::transform(get_elements(), array_.values<float>().begin(),
                           [](double value) { return static_cast<float>(value); });
  }

 private:
  const Array& array_;
  Matrix widened_;
};

inline ArrayMatrix read_input(const KernelCall& call, std::size_t index) {
  return {call.inputs[index], ArrayMatrix::Use::input};
}

inline ArrayMatrix open_output(const KernelCall& call, std::size_t index) {
  return {call.outputs[index], ArrayMatrix::Use::output};
}

/// Calls `body(i, j)` for i <= j < size, in blocks that keep a transposed access in the cache.
template <class Body>
void for_each_upper_element(std::int64_t size, const Body& body) {
  constexpr std::int64_t block_size = 32;
  for (std::int64_t block = 0; block < size; block += block_size) {
    const std::int64_t end = std::min(block + block_size, size);
    for (std::int64_t i = 0; i < end; ++i) {
      for (std::int64_t j = std::max(i, block); j < end; ++j) body(i, j);
    }
  }
}

/// Sets `result` to (a + a^T) / 2.
inline void symmetrize(const MatrixView& a, const MatrixView& result) {
  for_each_upper_element(a.rows, [&](std::int64_t i, std::int64_t j) {
    result(i, j) = result(j, i) = 0.5 * a(i, j) + 0.5 * a(j, i);
  });
}

}  // namespace gradgraph::dense
