#include "ops/window_rules.h"

#include "base/fail.h"
#include "base/memory.h"

namespace gradgraph {
namespace {

// Keeps products of strides, dilations and sizes far from overflow.
constexpr std::int64_t max_window_value = 1 << 24;

int first_spatial_axis(const Node& node) { return node.attribute<bool>("channels_last") ? 1 : 2; }

}  // namespace

std::vector<NamedAttribute> window_attributes(const PerAxis& stride, const Padding& padding,
                                              const PerAxis& dilation, Layout layout) {
  return {{"stride", stride.values},
          {"padding", padding.values.empty() ? Integers{0} : padding.values},
          {"same_padding", padding.is_same},
          {"dilation", dilation.values},
          {"channels_last", layout == Layout::channels_last}};
}

Integers for_each_axis(Integers values, std::size_t count, std::int64_t min_value,
                       std::string_view what) {
  if (values.size() == 1) values = Integers(count, values[0]);
  if (values.size() != count)
    fail(ErrorCode::invalid_argument, "the ", what, " ", format_list(values), " must have 1 or ",
         count, " values");
  for (const std::int64_t value : values) {
    if (value < min_value || value > max_window_value) {
      fail(ErrorCode::invalid_argument, "the ", what, " must be from ", min_value, " to ",
           max_window_value, ", not ", value);
    }
  }
  return values;
}

std::vector<std::pair<std::int64_t, std::int64_t>> padding_sides(const Integers& given,
                                                                 std::size_t count) {
  const Integers all = for_each_axis(given.empty() ? Integers{0} : given,
                                     given.size() == 2 * count ? 2 * count : count, 0, "padding");
  std::vector<std::pair<std::int64_t, std::int64_t>> sides;
  for (std::size_t i = 0; i < count; ++i) sides.emplace_back(all[i], all[all.size() - count + i]);
  return sides;
}

int spatial_rank(const Shape& image) {
  if (image.rank() < 3 || image.rank() > max_spatial_rank + 2) {
    fail(ErrorCode::shape_mismatch, "shape ", image,
         " must have two axes and then 1 to 3 spatial ones");
  }
  return image.rank() - 2;
}

const Dim& get_channel_dim(const Node& node, const Shape& image) {
  return image[first_spatial_axis(node) == 1 ? -1 : 1];
}

std::vector<WindowAxis> get_window_axes(const Node& node, const Shape& image,
                                        const Integers& sizes) {
  const std::size_t rank = spatial_rank(image);
  const Integers window = for_each_axis(sizes, rank, 1, "window");
  const Integers strides = for_each_axis(node.attribute<Integers>("stride"), rank, 1, "stride");
  const Integers dilations =
      for_each_axis(node.attribute<Integers>("dilation"), rank, 1, "dilation");
  const auto padding = padding_sides(node.attribute<Integers>("padding"), rank);
  std::vector<WindowAxis> axes;
  std::int64_t remaining_capacity = max_elements;
  for (std::size_t i = 0; i < rank; ++i) {
    WindowAxis axis{.input = image.dims()[first_spatial_axis(node) + i].size(),
                    .output = -1,
                    .size = window[i],
                    .stride = strides[i],
                    .dilation = dilations[i],
                    .pad_before = padding[i].first,
                    .pad_after = padding[i].second};
    if (axis.input >= 0) {
      const std::int64_t dilated_size = (axis.size - 1) * axis.dilation + 1;
      if (node.attribute<bool>("same_padding")) {
        const std::int64_t total = std::max<std::int64_t>(
            0, round_up(axis.input, axis.stride) - axis.stride + dilated_size - axis.input);
        axis.pad_before = total / 2;
        axis.pad_after = total - axis.pad_before;
      }
      const std::int64_t padded = axis.pad_before + axis.input + axis.pad_after;
      if (padded < dilated_size && axis.input > 0) {
        fail(ErrorCode::shape_mismatch, "a window that spans ", dilated_size,
             " does not fit a padded size of ", padded);
      }
      remaining_capacity /= std::max(padded, dilated_size);
      if (remaining_capacity == 0)
        fail(ErrorCode::out_of_range,
             "with its padding, the image is over the limit of 2^48 pixels");
      axis.output = padded < dilated_size ? 0 : (padded - dilated_size) / axis.stride + 1;
    }
    axes.push_back(axis);
  }
  return axes;
}

Shape infer_windowed_shape(const Node& node, const Shape& image, const Integers& sizes,
                           const Dim& channels) {
  std::vector<Dim> dims(image.rank(), channels);
  dims[0] = image[0];
  int next = first_spatial_axis(node);
  for (const WindowAxis& axis : get_window_axes(node, image, sizes)) dims[next++] = axis.output;
  return dims;
}

}  // namespace gradgraph
