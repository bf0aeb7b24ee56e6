// Conversion between a kernel's arrays and Eigen's matrices. Not installed.
#pragma once

// The executor's threads already partition the batch.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/Core>

#include "base/fail.h"
#include "graph/kernel_call.h"

namespace gradgraph::decompositions {

using Matrix = Eigen::MatrixXd;

/// A rank-1 array is one column.
template <class T>
auto map_array(const Array& array) {
  const Eigen::Index rows = array.sizes.empty() ? 1 : array.sizes[0];
  return Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>(
      array.values<T>().data(), rows, array.sizes.size() > 1 ? array.sizes[1] : 1);
}

inline Matrix read_matrix(const Array& array) {
  return array.dtype == DType::f64 ? Matrix(map_array<double>(array))
                                   : Matrix(map_array<float>(array).cast<double>());
}

inline void write_matrix(const Array& array, const Matrix& value) {
  if (array.dtype == DType::f64) {
    map_array<double>(array) = value;
  } else {
    map_array<float>(array) = value.cast<float>();
  }
}

inline void fill_array(const Array& array, double value) {
  array.dtype == DType::f64
      ? static_cast<void>(map_array<double>(array).setConstant(value))
      : static_cast<void>(map_array<float>(array).setConstant(static_cast<float>(value)));
}

}  // namespace gradgraph::decompositions
