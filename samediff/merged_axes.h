// ND4J's ops treat several axes as one, in row-major order. Not installed.
#pragma once

#include "ops/extent.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph::samediff {

/// Moves some axes of a value to the end and reshapes them into one.
class MergedAxes {
 public:
  MergedAxes(const Variable& x, const Integers& axes) : order_(axis_range(0, x.shape().rank())) {
    const std::vector<bool> is_merged = get_axis_mask(axes, x.shape().rank());
    std::ranges::stable_partition(order_, [&](std::int64_t axis) { return !is_merged[axis]; });
    transposed_ = transpose(x, order_);
    const int outer_rank = x.shape().rank() - static_cast<int>(axes.size());
    outer_sizes = extents(transposed_, 0, outer_rank);
    value =
        reshaped(transposed_,
                 concat_extents(outer_sizes, {element_count(extents(transposed_, outer_rank))}));
  }

  /// Gives `y`, which has the element count and order of `value`, the original shape.
  Variable restore_shape(const Variable& y) const {
    Integers inverse_order(order_.size());
    for (std::int64_t i = 0; i < std::ssize(order_); ++i) inverse_order[order_[i]] = i;
    return transpose(reshaped(y, extents(transposed_)), inverse_order);
  }

  /// The sizes of the other axes.
  Extents outer_sizes;
  Variable value;

 private:
  Integers order_;
  Variable transposed_;
};

}  // namespace gradgraph::samediff
