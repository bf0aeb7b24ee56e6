// Options that convolution and pooling share.
#pragma once

#include <concepts>

#include "../graph/shape.h"

namespace gradgraph {

/// Where an image keeps its channels. Speed does not depend on it.
enum class Layout : std::uint8_t {
  channels_first,  ///< [batch, channels, spatial...]
  channels_last,   ///< [batch, spatial..., channels]
};

/// One number for all spatial axes, or one for each.
struct PerAxis {
  PerAxis() = default;
  template <std::integral T>
  PerAxis(T value) : values{static_cast<std::int64_t>(value)} {}
  PerAxis(std::initializer_list<std::int64_t> each) : values(each) {}
  PerAxis(Integers each) : values(std::move(each)) {}

  Integers values;
};

/// One number for all sides, one for each axis, or those before each axis and then those after.
struct Padding : PerAxis {
  using PerAxis::PerAxis;

  /// Pads so that the output size is ceil(input size / stride). If the total is odd, the extra
  /// element goes after.
  static Padding same() {
    Padding padding;
    padding.is_same = true;
    return padding;
  }

  bool is_same = false;
};

}  // namespace gradgraph
