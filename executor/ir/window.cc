#include "executor/ir/window.h"

#include <bit>

namespace gradgraph::engine {
namespace {

using PackedAxes = std::array<std::int64_t, sizeof(Window::axes) / sizeof(std::int64_t)>;

}  // namespace

std::string_view get_name(PoolKind kind) {
  constexpr std::array names{"max_pool", "max_pool_gradient", "max_pool_select", "average_pool",
                             "average_pool_gradient"};
  return names.at(static_cast<std::size_t>(kind));
}

Window::Window(const std::vector<WindowAxis>& spatial_axes, std::int64_t group_count)
    : groups(group_count) {
  std::ranges::copy_backward(spatial_axes, axes.end());
}

Window::Window(const Sizes& attributes)
    : groups(attributes[0]),
      pool_kind(static_cast<PoolKind>(attributes[1])),
      is_filters_first(attributes[2] != 0) {
  PackedAxes packed{};
  std::copy(attributes.begin() + 3, attributes.end(), packed.begin());
  axes = std::bit_cast<decltype(axes)>(packed);
}

Sizes Window::pack() const {
  Sizes attributes{groups, static_cast<std::int64_t>(pool_kind), is_filters_first ? 1 : 0};
  std::ranges::copy(std::bit_cast<PackedAxes>(axes), std::back_inserter(attributes));
  return attributes;
}

}  // namespace gradgraph::engine
