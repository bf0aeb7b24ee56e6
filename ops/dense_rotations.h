// Applying many plane rotations at once. Not installed.
#pragma once

#include <vector>

#include "ops/dense_matrix.h"

namespace gradgraph::dense {

/// Replaces two columns (a, b) by (cosine a + sine b, cosine b - sine a).
struct Rotation {
  std::int64_t first;
  std::int64_t second;
  double cosine;
  double sine;
};

/// A matrix that starts as the identity. Rotations are applied in batches, to panels of a few rows
/// that stay in a core's cache. Each column has a separate scale, which absorbs the cosines and so
/// halves the arithmetic.
class RotationProduct {
 public:
  explicit RotationProduct(std::int64_t size);

  void append(const Rotation& rotation);
  /// Column j of `destination` gets column `order[j]`.
  void copy_columns(std::span<const std::int64_t> order, const MatrixView& destination);

  /// Replaces two stored columns (a, b) by (a + first_factor b, b + second_factor a).
  struct Shear {
    std::int32_t first;
    std::int32_t second;
    double first_factor;
    double second_factor;
  };

 private:
  double& get_element(std::int64_t row, std::int64_t column);
  void apply_pending();

  std::int64_t size_;
  std::vector<double> storage_;
  /// Each panel is column-major, and starts at a cache line.
  double* panels_;
  std::vector<double> scales_;
  /// The pending shears, in groups that each touch a range of columns that fits the L1 cache.
  std::vector<std::vector<Shear>> groups_;
  /// For each column, the last group that touches it.
  std::vector<std::int64_t> last_groups_;
  std::int64_t pending_count_ = 0;
  /// The groups in order, as the threads read them.
  std::vector<Shear> batch_;
};

}  // namespace gradgraph::dense
