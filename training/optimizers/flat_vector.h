// Arithmetic on the flat parameter vectors of `minimize`. Not installed.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace gradgraph::minimization {

using Vector = std::vector<double>;

inline double dot(const Vector& a, const Vector& b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

/// base + factor * direction.
inline Vector add_scaled(Vector base, double factor, const Vector& direction) {
  for (std::size_t i = 0; i < base.size(); ++i) base[i] += factor * direction[i];
  return base;
}

inline Vector scale_vector(Vector vector, double factor) {
  for (double& element : vector) element *= factor;
  return vector;
}

inline double find_max_abs(const Vector& vector) {
  double largest = 0;
  for (const double element : vector) largest = std::max(largest, std::abs(element));
  return largest;
}

inline bool are_all_finite(const Vector& vector) {
  return std::ranges::all_of(vector, [](double element) { return std::isfinite(element); });
}

}  // namespace gradgraph::minimization
