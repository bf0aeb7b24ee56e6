// Rewrites convolution and pooling into the forms that ONNX and ONNX Runtime accept.

#include "interop/onnx/export/rules.h"
#include "ops/extent_forms.h"
#include "ops/ops.h"
#include "ops/window_rules.h"

namespace gradgraph::interop {
namespace {

Node replace_attribute(Node node, std::string_view name, Attribute value) {
  node.attributes[node.attribute_index(name)] = std::move(value);
  return node;
}

/// The padding of each spatial axis of a channels-first image, whose size need not be known.
std::vector<Margins> compute_margins(const Node& node, const Integers& window) {
  const Variable& image = node.inputs[0];
  std::vector<Margins> margins;
  std::vector<Dim> open_dims = image.shape().dims();
  std::fill(open_dims.begin() + 2, open_dims.end(), Dim());
  for (const WindowAxis& axis : get_window_axes(node, open_dims, window)) {
    if (!node.attribute<bool>("same_padding")) {
      margins.push_back({axis.pad_before, axis.pad_after});
      continue;
    }
    const Extent size = extent(image, 2 + std::ssize(margins));
    const Extent last_start = ((size + (axis.stride - 1)) / axis.stride - 1) * axis.stride;
    const Extent total =
        0 - min_extent(size - last_start - ((axis.size - 1) * axis.dilation + 1), 0);
    margins.push_back({total / 2, total - total / 2});
  }
  return margins;
}

/// The same convolution or pool without padding, on an input that a separate op has padded.
Variable rewrite_with_padded_input(const Node& node, const Integers& window) {
  const std::string& op = node.function->name;
  const Variable& x = node.inputs[0];
  const std::vector<Margins> margins = compute_margins(node, window);
  const auto pad_image = [&](const Variable& image, double value) {
    return pad_with_value(image, margins, make_scalar_like(image, value));
  };
  const Node unpadded =
      replace_attribute(replace_attribute(node, "same_padding", false), "padding", Integers{0});
  Variables inputs = node.inputs;
  inputs[0] =
      pad_image(x, op.starts_with("max_pool") ? -std::numeric_limits<double>::infinity() : 0);
  if (op == "max_pool_select") inputs[1] = pad_image(inputs[1], 0);
  Variable result = replay(unpadded, inputs)[0];
  if (op == "average_pool")
    return result /
           replay(unpadded,
                  {pad_image(make_filled(x, concat_extents({1, 1}, extents(x, 2)), 1), 0)})[0];
  for (int axis = 2; op == "max_pool_gradient" && axis < x.shape().rank(); ++axis)
    result = slice_axis(result, axis, margins[axis - 2].before, extent(x, axis));
  return result;
}

/// ONNX Runtime rejects a pool's padding unless it is smaller than the window, and computes "same"
/// padding only without dilation and for a stride within the window.
bool has_supported_padding(const Node& node, const Integers& window) {
  const bool is_same = node.attribute<bool>("same_padding");
  const std::vector<Dim> open_dims(node.outputs[0].shape().rank());
  return std::ranges::all_of(get_window_axes(node, open_dims, window), [&](const WindowAxis& axis) {
    if (is_same) return axis.dilation == 1 && axis.stride <= axis.size;
    return std::max(axis.pad_before, axis.pad_after) < axis.size;
  });
}

/// The same op in channels-first layout, with explicit padding where that can be computed.
Variables canonicalize_window_op(const Node& node) {
  const std::string& op = node.function->name;
  const bool outputs_image = op == "conv_input_gradient" || op == "average_pool_gradient";
  const Shape& image = outputs_image ? node.outputs[0].shape() : node.shape(0);
  Variables inputs = node.inputs;
  if (node.function->first_static_input < std::ssize(inputs))
    inputs.back() = substitute_known_sizes(inputs.back(), node.outputs[0].shape());
  if (node.attribute<bool>("channels_last")) {
    const std::size_t image_count =
        op == "conv_weight_gradient" || op.starts_with("max_pool_") ? 2 : 1;
    for (Variable& input : std::span(inputs).first(image_count)) input = move_axis(input, -1, 1);
    if (outputs_image) {
      Integers order = axis_range(0, image.rank());
      std::rotate(order.begin() + 1, order.end() - 1, order.end());
      std::vector<Dim> dims;
      for (const std::int64_t axis : order) dims.push_back(image[axis]);
      inputs.back() =
          substitute_known_sizes(gather(inputs.back(), make_list_constant(inputs[0], order)), dims);
    }
    const Variable result = replay(replace_attribute(node, "channels_last", false), inputs)[0];
    return {op == "conv_weight_gradient" ? result : move_axis(result, 1, -1)};
  }
  if (op == "batch_norm") return {};
  const bool is_same = node.attribute<bool>("same_padding");
  if (!is_same && op.starts_with("conv")) return {};
  const Shape& weights = op == "conv_weight_gradient" ? node.outputs[0].shape()
                                                      : node.shape(op.starts_with("conv") ? 1 : 0);
  const Integers window =
      op.starts_with("conv")
          ? Shape(std::vector(weights.dims().begin() + 2, weights.dims().end())).sizes()
          : node.attribute<Integers>("window");
  const auto move_unsupported_padding = [&] {
    const bool is_movable = op == "conv" || op == "average_pool" || op.starts_with("max_pool");
    return is_movable && !has_supported_padding(node, window)
               ? Variables{rewrite_with_padded_input(node, window)}
               : Variables();
  };
  if (!is_same) return move_unsupported_padding();
  std::vector<Dim> dims = image.dims();
  // With a stride of 1, the padding is the same for any size.
  if (std::ranges::max(node.attribute<Integers>("stride")) == 1)
    std::fill(dims.begin() + 2, dims.end(), 1);
  const std::vector<WindowAxis> axes = get_window_axes(node, dims, window);
  if (std::ranges::any_of(axes, [](const WindowAxis& axis) { return axis.input < 0; }))
    return move_unsupported_padding();
  Integers padding;
  for (const auto side : {&WindowAxis::pad_before, &WindowAxis::pad_after}) {
    for (const WindowAxis& axis : axes) padding.push_back(axis.*side);
  }
  return replay(
      replace_attribute(replace_attribute(node, "same_padding", false), "padding", padding),
      inputs);
}

ConvOptions get_conv_options(const Node& node) {
  if (node.attribute<bool>("same_padding"))
    fail(ErrorCode::shape_mismatch, "with this padding, the image's size must be known");
  return {node.attribute<Integers>("stride"), node.attribute<Integers>("padding"),
          node.attribute<Integers>("dilation")};
}

/// A convolution of the input with the gradient, in which the batch is the channels.
Variable rewrite_conv_weight_gradient(const Node& node) {
  const Variable& x = node.inputs[0];
  const auto groups = node.attribute<std::int64_t>("groups");
  const Variable grouped = swap_axes(
      reshaped(x, concat_extents({extent(x, 0), groups, extent(x, 1) / groups}, extents(x, 2))), 0,
      2);
  const Variable image =
      reshaped(grouped, concat_extents({extent(grouped, 0), extent(x, 0) * groups}, extents(x, 2)));
  ConvOptions options = get_conv_options(node);
  std::swap(options.stride, options.dilation);
  options.groups = groups;
  const int rank = x.shape().rank();
  return make("slice", {swap_axes(conv(image, swap_axes(node.inputs[1], 0, 1), options), 0, 1),
                        make_list_constant(x, Integers(rank, 0)), node.inputs[2],
                        make_list_constant(x, axis_range(0, rank)),
                        make_list_constant(x, Integers(rank, 1))});
}

/// The input gradient of a convolution with ones, in which each channel is one example.
Variable rewrite_average_pool_gradient(const Node& node) {
  const Variable& gradient = node.inputs[0];
  const Variable sizes = substitute_known_sizes(node.inputs[1], node.outputs[0].shape());
  const Integers window = for_each_axis(node.attribute<Integers>("window"),
                                        spatial_rank(gradient.shape()), 1, "window");
  const Variable ones =
      make_filled(gradient, concat_extents({1, 1}, {window.begin(), window.end()}), 1);
  const Extents spatial_sizes = extents(broadcast_to(make_scalar_like(gradient, 1), sizes), 2);
  const Variable counts = conv(make_filled(gradient, concat_extents({1, 1}, spatial_sizes), 1),
                               ones, get_conv_options(node));
  const Extent planes = extent(gradient, 0) * extent(gradient, 1);
  const Variable scaled_gradient =
      reshaped(gradient / counts, concat_extents({planes, 1}, extents(gradient, 2)));
  return reshape(make("conv_input_gradient",
                      {scaled_gradient, ones,
                       make_size_list(gradient, concat_extents({planes, 1}, spatial_sizes))},
                      counts.producer().value_or(Node()).named_attributes()),
                 sizes);
}

}  // namespace

Variable substitute_known_sizes(const Variable& list, const Shape& shape) {
  Extents sizes;
  for (int axis = 0; axis < shape.rank(); ++axis)
    sizes.push_back(shape[axis].is_known()
                        ? shape[axis].size()
                        : Extent(slice(as_indices(list), {.start = axis, .stop = axis + 1})));
  return make_size_list(list, sizes);
}

void add_window_rewrite_rules(RewriteRules& table) {
  for (const char* op : {"conv", "conv_input_gradient", "max_pool", "max_pool_gradient",
                         "max_pool_select", "average_pool"})
    table[op] = canonicalize_window_op;
  const auto canonicalize_or = [](const std::function<Results(const Node&)>& fallback) {
    return [=](const Node& node) {
      const Variables canonical = canonicalize_window_op(node);
      return canonical.empty() ? fallback(node) : Results(canonical);
    };
  };
  table["conv_weight_gradient"] = canonicalize_or(rewrite_conv_weight_gradient);
  table["average_pool_gradient"] = canonicalize_or(rewrite_average_pool_gradient);
  table["batch_norm"] = canonicalize_or([](const Node& node) {
    return node.inputs.size() > 3 ? Variables() : node.function->decompose(node);
  });
}

}  // namespace gradgraph::interop
