// What the shape rules of convolution and pooling share. Not installed.
#pragma once

#include "geometry.h"
#include "window.h"

namespace gradgraph {

constexpr int channel_axis(Layout layout) { return layout == Layout::channels_last ? -1 : 1; }
constexpr int first_spatial_axis(Layout layout) { return layout == Layout::channels_last ? 1 : 2; }

/// The attributes that `get_window_axes` reads.
std::vector<NamedAttribute> window_attributes(const PerAxis& stride = 1,
                                              const Padding& padding = {},
                                              const PerAxis& dilation = 1,
                                              Layout layout = Layout::channels_first);

/// One value for each of `count` axes, each at least `min_value`.
Integers for_each_axis(Integers values, std::size_t count, std::int64_t min_value,
                       std::string_view what);

/// An image shape's spatial rank. Throws unless it is 1, 2 or 3.
int spatial_rank(const Shape& image);
const Dim& get_channel_dim(const Node& node, const Shape& image);
/// The shape of the result of moving a window over `image`.
Shape infer_windowed_shape(const Node& node, const Shape& image, const Integers& sizes,
                           const Dim& channels);

/// The padding before and after each of `count` axes.
std::vector<std::pair<std::int64_t, std::int64_t>> padding_sides(const Integers& given,
                                                                 std::size_t count);

}  // namespace gradgraph
