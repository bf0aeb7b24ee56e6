// Convolution, pooling and patches, by ND4J's names and with its arguments.

#include "ops/extent_forms.h"
#include "ops/ops.h"
#include "samediff/catalog.h"

namespace gradgraph::samediff {
namespace {

using enum OpType;

/// The integer arguments that these ops start with. Each pair is the height and then the width.
struct WindowArguments {
  explicit WindowArguments(const Call& call)
      : window(call.get_integers(0, 2)),
        stride(call.get_integers(2, 2)),
        padding(call.get_integers(4, 2)),
        dilation(call.get_integers(6, 2)),
        is_same(call.get_integer(8) != 0) {}

  /// The distance from a window's first pixel to its last. Throws if an argument is out of range.
  std::int64_t get_span(int axis) const {
    constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max();
    const auto [smallest, largest] = std::minmax({window[axis], stride[axis], dilation[axis]});
    if (smallest < 1 || largest > limit)
      fail(ErrorCode::invalid_argument, "the window ", format_list(window), ", the stride ",
           format_list(stride), " and the dilation ", format_list(dilation), " must be from 1 to ",
           limit);
    return (window[axis] - 1) * dilation[axis];
  }

  /// The number of windows in "same" mode.
  Extent count_same_windows(const Extent& size, int axis) const {
    return (size + (stride[axis] - 1)) / stride[axis];
  }

  Padding get_padding() const { return is_same ? Padding::same() : Padding(padding); }

  Integers window;
  Integers stride;
  Integers padding;
  Integers dilation;
  bool is_same;
};

Layout get_layout(const Call& call, std::size_t index) {
  return call.get_integer(index) != 0 ? Layout::channels_last : Layout::channels_first;
}

/// Where the windows of "same" mode need fewer pixels than the image has, ND4J's padding is
/// negative and centres them. Ours is 0, so this crops the leading pixels.
Variable center_windows(Variable image, const WindowArguments& arguments, Layout layout) {
  for (int i = 0; arguments.is_same && i < 2; ++i) {
    const std::int64_t window_size = arguments.get_span(i) + 1;
    if (arguments.stride[i] < window_size + 2) continue;
    const int axis = i + (layout == Layout::channels_last ? 1 : 2);
    const Extent size = extent(image, axis);
    const Extent used =
        (arguments.count_same_windows(size, i) - 1) * arguments.stride[i] + window_size;
    const Extent start = (size - min_extent(size, used)) / 2;
    image = slice_axis(image, axis, start, size - start);
  }
  return image;
}

Variable build_conv2d(const Call& call) {
  const std::array<Integers, 3> orders{{{3, 2, 0, 1}, {0, 1, 2, 3}, {0, 3, 1, 2}}};
  const std::int64_t format = call.get_integer(10);
  if (format < 0 || format > 2)
    fail(ErrorCode::invalid_argument, "the weights' format must be 0, 1 or 2, not ", format);
  const Variable weights = transpose(call[1], orders.at(format));
  WindowArguments arguments(call);
  for (const int i : {0, 1}) {
    const Dim given = arguments.window[i] > 0 ? Dim(arguments.window[i]) : Dim();
    const Dim size = merge(weights.shape()[2 + i], given, "the weights' window and the one given");
    arguments.window[i] = size.size();
  }
  if (arguments.is_same && call.get_integer(8) != 1) {  // Causal: all padding comes first.
    arguments.padding = {arguments.get_span(0), arguments.get_span(1), 0, 0};
    arguments.is_same = false;
  }
  const Layout layout = get_layout(call, 9);
  const Variable result = conv(center_windows(call[0], arguments, layout), weights,
                               {.stride = arguments.stride,
                                .padding = arguments.get_padding(),
                                .dilation = arguments.dilation,
                                .layout = layout});
  return call.has_input(2) ? bias_add(result, reshape(call[2], {-1}), layout) : result;
}

Variable build_pool2d(const Call& call, bool is_average) {
  const WindowArguments arguments(call);
  const Layout layout = get_layout(call, 10);
  const Variable image = center_windows(call[0], arguments, layout);
  const PoolOptions options{arguments.window, arguments.stride, arguments.get_padding(),
                            arguments.dilation, layout};
  if (!is_average) return max_pool(image, options);
  if (call.get_integer(9) == 0) return average_pool(image, options);
  const Variable columns = im2col(
      image, {options.window, options.stride, options.padding, options.dilation, options.layout});
  return mean(columns, layout == Layout::channels_last ? Integers{3, 4} : Integers{2, 3});
}

void require_padding(const Integers& padding) {
  if (std::ranges::min(padding) < 0)
    fail(ErrorCode::invalid_argument, "the padding cannot be negative: ", format_list(padding));
}

/// Here "same" mode sets only the number of windows. The given padding still precedes the image.
Variable build_im2col(const Call& call) {
  const WindowArguments arguments(call);
  if (call[0].shape().rank() != 4)
    fail(ErrorCode::shape_mismatch, "the input must have rank 4, but is ", call[0]);
  require_padding(arguments.padding);
  std::vector<Margins> margins;
  for (const int i : {0, 1})
    margins.push_back(
        {arguments.padding[i], arguments.is_same ? arguments.get_span(i) : arguments.padding[i]});
  Variable columns =
      im2col(pad_with_value(call[0], margins, make_scalar_like(call[0], call.get_float(0))),
             {arguments.window, arguments.stride, 0, arguments.dilation});
  for (int i = 0; arguments.is_same && i < 2; ++i)
    columns =
        slice_axis(columns, 4 + i, 0, arguments.count_same_windows(extent(call[0], 2 + i), i));
  return columns;
}

/// The columns give the window and the number of windows. Pixels outside the image are dropped.
Variable build_col2im(const Call& call) {
  const std::vector<Dim>& dims = call[0].shape().dims();
  if (dims.size() != 6 || !std::all_of(dims.begin() + 2, dims.end(), std::mem_fn(&Dim::is_known)))
    fail(ErrorCode::shape_mismatch,
         "the columns must have rank 6, and known sizes along the last four axes, but are ",
         call[0]);
  WindowArguments arguments(call);
  const Integers image_sizes = call.get_integers(4, 2);
  arguments.window = {dims[2].size(), dims[3].size()};
  arguments.stride = call.get_integers(0, 2);
  arguments.padding = call.get_integers(2, 2);
  require_padding(arguments.padding);
  Integers covered_sizes;
  std::vector<Margins> margins;
  for (const int i : {0, 1}) {
    const Extent covered =
        Extent(arguments.get_span(i) + 1) + Extent(dims[4 + i].size() - 1) * arguments.stride[i];
    const Extent needed = Extent(Dim(image_sizes[i]).size()) + arguments.padding[i];
    covered_sizes.push_back(covered.known().value_or(0));
    margins.push_back({0, needed - min_extent(needed, covered)});
  }
  Variable image =
      col2im(call[0], covered_sizes, {arguments.window, arguments.stride, 0, arguments.dilation});
  image = pad_with_value(image, margins, make_scalar_like(image, 0));
  for (const int i : {0, 1}) image = slice_axis(image, 2 + i, arguments.padding[i], image_sizes[i]);
  return image;
}

}  // namespace

void add_window_entries(EntryTable& table) {
  const std::string window = "i: window, stride, padding and dilation, each as height and width; ";
  table.add(
      "conv2d", custom, {{2, 3}, {9, 11}},
      "x, weights, [bias]; " + window +
          "0 explicit, 1 same or 2 causal; [channels last], [weights: 0 HWIO, 1 OIHW, 2 OHWI]",
      build_conv2d);
  table.add("maxpool2d", custom, {{1}, {9, 11}}, window + "same; [unused], [channels last]",
            [](const Call& call) { return build_pool2d(call, false); });
  table.add("avgpool2d", custom, {{1}, {9, 11}},
            window + "same; [count the padding], [channels last]",
            [](const Call& call) { return build_pool2d(call, true); });
  table.add("im2col", shape, {{1}, {8, 9}, {0, 1}},
            window +
                "[same]; f: [fill]; or i: [stride, padding, dilation, window]; f: [fill]; b: "
                "[same_padding, channels_last]",
            build_im2col);
  table.add(
      "col2im", shape, {{1}, {8, 9}},
      "i: stride, padding, image size and dilation, each as height and width; [unused]; or i: "
      "[stride, padding, dilation, window, sizes...]; b: [same_padding, channels_last]",
      build_col2im);
}

}  // namespace gradgraph::samediff
