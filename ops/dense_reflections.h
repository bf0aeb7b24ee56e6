// Householder reflections. Not installed.
#pragma once

#include <cmath>
#include <utility>

#include "ops/dense_matrix.h"

namespace gradgraph::dense {

/// In a matrix whose largest element is near 1, smaller elements count as 0. Products of three of
/// them do not underflow.
inline constexpr double min_magnitude = 1e-100;

/// Divides by a power of two that brings the largest magnitude near 1, and returns its exponent.
int normalize_magnitude(const MatrixView& a);

inline double compute_dot(const double* x, const double* y, std::int64_t count) {
  constexpr std::int64_t chain_count = 4;
  Vector sums[chain_count]{};
  const auto* const a = reinterpret_cast<const StoredVector*>(x);
  const auto* const b = reinterpret_cast<const StoredVector*>(y);
  std::int64_t i = 0;
  for (; (i + chain_count) * lane_count <= count; i += chain_count) {
    for (int k = 0; k < chain_count; ++k) sums[k] += a[i + k].value * b[i + k].value;
  }
  for (; (i + 1) * lane_count <= count; ++i) sums[0] += a[i].value * b[i].value;
  double tail = 0;
  for (i *= lane_count; i < count; ++i) tail += x[i] * y[i];
  const Vector sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  return (sum[0] + sum[1]) + (sum[2] + sum[3]) + tail;
}

/// I - scale v v^T, which maps a vector to `result` times the first unit vector.
struct Reflection {
  double scale;
  double result;
  /// v's other elements are the vector's times this.
  double tail_factor;
};

/// Replaces x by v, whose first element is 1.
inline Reflection make_reflection(double* x, std::int64_t count) {
  const double first = std::exchange(x[0], 1);
  const double tail = compute_dot(x + 1, x + 1, count - 1);
  Reflection reflection{0, first, 0};
  if (tail > min_magnitude * min_magnitude || std::isnan(tail)) {
    const double result = -std::copysign(std::sqrt(first * first + tail), first);
    reflection = {(result - first) / result, result, 1 / (first - result)};
  }
  for (std::int64_t i = 1; i < count; ++i) x[i] *= reflection.tail_factor;
  return reflection;
}

/// Replaces x by H_0 H_1 ... x, where H_k = I - scales[k] v v^T. Row k of `vectors` holds that v
/// from the diagonal on. The elements left of the diagonal are overwritten.
void apply_reflections(const MatrixView& vectors, std::span<const double> scales,
                       const MatrixView& x);

/// Replaces each row y of `rows` by ... H_1 H_0 y, with the reflections as above.
void reflect_rows(const MatrixView& vectors, std::span<const double> scales,
                  const MatrixView& rows);

}  // namespace gradgraph::dense
