// Pooling over one, two or three spatial axes.
#pragma once

#include "../graph/operand.h"
#include "window.h"

namespace gradgraph {

struct PoolOptions {
  PerAxis window = 2;
  /// The default is the window.
  PerAxis stride{};
  /// Padding is never chosen as a maximum, nor counted in an average.
  Padding padding = 0;
  PerAxis dilation = 1;
  Layout layout = Layout::channels_first;
};

/// The largest of each window of floats, and NaN if any element in it is. On a tie, the first gets
/// the gradient.
Variable max_pool(const Input& x, const PoolOptions& options = {});
/// The mean of the elements of each window that lie within x.
Variable average_pool(const Input& x, const PoolOptions& options = {});

struct MaxPoolResult {
  Variable values;
  /// The i64 index of each among its channel's pixels, in row-major order.
  Variable indices;
};
/// `max_pool`, and where each maximum came from.
MaxPoolResult max_pool_with_indices(const Input& x, const PoolOptions& options = {});

}  // namespace gradgraph
