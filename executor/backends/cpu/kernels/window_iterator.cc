#include "executor/backends/cpu/kernels/window_iterator.h"

#include "base/fail.h"

namespace gradgraph::engine {
namespace {

/// Calls `visit` with each tap's index along the axes, and its offset in pixels from the first tap.
template <class Visit>
void for_each_tap(const Window& window, const Visit& visit) {
  const auto [depth, height, width] = window.axes;
  for (std::int64_t i = 0; i < depth.size; ++i) {
    for (std::int64_t j = 0; j < height.size; ++j) {
      const std::int64_t row =
          (i * depth.dilation * height.input + j * height.dilation) * width.input;
      for (std::int64_t k = 0; k < width.size; ++k) visit(i, j, k, row + k * width.dilation);
    }
  }
}

}  // namespace

WindowIterator::WindowIterator(const Window& window) : window_(window) {
  // A window may lie mostly in the padding, so no tensor bounds its size.
  if (window.taps() > 1 << 24)
    fail(ErrorCode::out_of_range, "a window of ", window.taps(),
         " pixels is over the limit of 2^24");
  constexpr std::int64_t max_table_size = 4096;
  if (window.taps() > max_table_size) return;
  for_each_tap(window, [&](std::int64_t, std::int64_t, std::int64_t, std::int64_t offset) {
    offsets_.push_back(offset);
  });
}

void WindowIterator::find_offsets(std::int64_t z, std::int64_t y, std::int64_t x,
                                  std::int64_t* offsets) const {
  const auto [depth, height, width] = window_.axes;
  const auto is_in_image = [](const WindowAxis& axis, std::int64_t position, std::int64_t tap) {
    return axis.input_index(position, tap) >= 0 && axis.input_index(position, tap) < axis.input;
  };
  for_each_tap(window_, [&](std::int64_t i, std::int64_t j, std::int64_t k, std::int64_t offset) {
    *offsets++ = is_in_image(depth, z, i) && is_in_image(height, y, j) && is_in_image(width, x, k)
                     ? offset
                     : padding;
  });
}

}  // namespace gradgraph::engine
