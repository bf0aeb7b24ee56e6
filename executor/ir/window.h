// The geometry of a convolution or a pooling over a channels-last image.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "executor/ir/view.h"
#include "ops/geometry.h"

namespace gradgraph::engine {

/// Each is the graph op of the same name.
enum class PoolKind : std::uint8_t {
  max_pool,
  max_pool_gradient,
  max_pool_select,
  average_pool,
  average_pool_gradient
};

std::string_view get_name(PoolKind kind);

struct Window {
  /// From the axes that an op has; those missing in front get size 1.
  Window(const std::vector<WindowAxis>& spatial_axes, std::int64_t group_count);
  /// From an instruction's attributes.
  explicit Window(const Sizes& attributes);
  Sizes pack() const;

  std::int64_t input_pixels() const { return axes[0].input * axes[1].input * axes[2].input; }
  std::int64_t output_pixels() const { return axes[0].output * axes[1].output * axes[2].output; }
  std::int64_t taps() const { return axes[0].size * axes[1].size * axes[2].size; }

  std::array<WindowAxis, max_spatial_rank> axes{};
  std::int64_t groups = 1;
  /// For `pool`.
  PoolKind pool_kind = PoolKind::max_pool;
  /// For `conv_weight_gradient`: the result is [output channels, input channels, window...].
  bool is_filters_first = false;
};

/// The transpose from [output channels, input channels / groups, window...] to [window..., input
/// channels / groups, output channels].
inline Sizes get_filter_order(int rank) {
  Sizes order = get_identity_order(rank);
  std::swap(order[0], order[1]);
  std::ranges::rotate(order, order.begin() + 2);
  return order;
}

}  // namespace gradgraph::engine
