// Iterating a convolution's or a pooling's window over a channels-last image.
#pragma once

#include <limits>
#include <vector>

#include "executor/ir/window.h"

namespace gradgraph::engine {

/// For each output pixel of one image, the input pixel under each tap.
class WindowIterator {
 public:
  static constexpr std::int64_t padding = std::numeric_limits<std::int64_t>::min();

  explicit WindowIterator(const Window& window);
  const Window& window() const { return window_; }

  /// Calls `visit(output pixel, origin, offsets)`: tap t lies on pixel origin + offsets[t], unless
  /// that offset is `padding`. `scratch` holds one offset per tap.
  template <class Visit>
  [[gnu::always_inline]] void for_each(std::int64_t* scratch, const Visit& visit) const {
    const auto [depth, height, width] = window_.axes;
    std::int64_t pixel = 0;
    for (std::int64_t z = 0; z < depth.output; ++z) {
      for (std::int64_t y = 0; y < height.output; ++y) {
        const bool row_is_inside = !offsets_.empty() && is_inside(depth, z) && is_inside(height, y);
        const std::int64_t row =
            (depth.input_index(z, 0) * height.input + height.input_index(y, 0)) * width.input;
        for (std::int64_t x = 0; x < width.output; ++x) {
          const bool inside = row_is_inside && is_inside(width, x);
          if (!inside) find_offsets(z, y, x, scratch);
          visit(pixel++, row + width.input_index(x, 0), inside ? offsets_.data() : scratch);
        }
      }
    }
  }

 private:
  static bool is_inside(const WindowAxis& axis, std::int64_t position) {
    return axis.input_index(position, 0) >= 0 &&
           axis.input_index(position, axis.size - 1) < axis.input;
  }
  void find_offsets(std::int64_t z, std::int64_t y, std::int64_t x, std::int64_t* offsets) const;

  Window window_;
  /// Those of a window that overlaps no padding. A very large window has no such table.
  std::vector<std::int64_t> offsets_;
};

}  // namespace gradgraph::engine
