#include "ops/convolution.h"

#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/window_rules.h"

namespace gradgraph {
namespace {

std::vector<NamedAttribute> conv_attributes(const ConvOptions& options) {
  std::vector<NamedAttribute> attributes =
      window_attributes(options.stride, options.padding, options.dilation, options.layout);
  attributes.push_back({"groups", options.groups});
  return attributes;
}

Shape infer_conv_shape(const Node& node, const Shape& image, const Shape& weights) {
  const auto groups = node.attribute<std::int64_t>("groups");
  if (groups < 1 || groups > max_elements)
    fail(ErrorCode::invalid_argument, "there cannot be ", groups, " groups");
  if (!image.has_rank() || !weights.has_rank()) return Shape::unknown();
  if (spatial_rank(image) != spatial_rank(weights))
    fail(ErrorCode::shape_mismatch, "the input and the weights must have one rank");
  if (!weights.is_known()) return std::vector<Dim>(image.rank());
  const Dim& channels = get_channel_dim(node, image);
  if (channels.is_known() &&
      (channels.size() % groups != 0 || channels.size() / groups != weights[1])) {
    fail(ErrorCode::shape_mismatch, "the input has ", channels, " channels, but the weights take ",
         weights[1], " in each of ", groups, " group(s)");
  }
  if (weights[0].size() % groups != 0)
    fail(ErrorCode::shape_mismatch, weights[0], " output channels do not divide into ", groups,
         " groups");
  const Integers sizes = weights.sizes();
  return infer_windowed_shape(node, image, {sizes.begin() + 2, sizes.end()}, weights[0]);
}

// The three ops are the partial derivatives of one form, sum(conv(x, w) * g), so each one's
// gradients are the other two.
Variable make_conv(const Node& node, const Variable& x, const Variable& w) {
  return make("conv", {x, w}, node.named_attributes());
}

Variable make_input_gradient(const Node& node, const Variable& g, const Variable& w,
                             const Variable& x) {
  return make("conv_input_gradient", {g, w, shape_of(x)}, node.named_attributes());
}

Variable make_weight_gradient(const Node& node, const Variable& x, const Variable& g,
                              const Variable& w) {
  return make("conv_weight_gradient", {x, g, shape_of(w)}, node.named_attributes());
}

DifferentialFunction make_convolution_op(std::string name, int inputs, Shape (*shape)(const Node&),
                                         Variable (*gradient)(const DiffContext&, std::size_t)) {
  return {
      .name = std::move(name),
      .min_inputs = inputs,
      .first_static_input = 2,
      .attributes = conv_attributes({}),
      .costly = true,
      .infer =
          [=](const Node& node) {
            return TensorTypes{{common_dtype(node, Accepts::floats, 0, 2), shape(node)}};
          },
      .do_diff = each_input(gradient),
      .type = inputs > 2 ? OpType::gradient : OpType::custom,
  };
}

}  // namespace

void register_convolution_ops(OpRegistry& registry) {
  registry.add(make_convolution_op(
      "conv", 2,
      [](const Node& node) { return infer_conv_shape(node, node.shape(0), node.shape(1)); },
      [](const DiffContext& context, std::size_t input) {
        const Variable& x = context.inputs[0];
        const Variable& w = context.inputs[1];
        return input == 0 ? make_input_gradient(context, context.upstream(), w, x)
                          : make_weight_gradient(context, x, context.upstream(), w);
      }));
  registry.add(make_convolution_op(
      "conv_input_gradient", 3,  // (g, w, shape of x)
      [](const Node& node) {
        require_shape(node, 0, infer_conv_shape(node, infer_static_shape(node, 2), node.shape(1)),
                      "the output's gradient");
        return infer_static_shape(node, 2);
      },
      [](const DiffContext& context, std::size_t input) {
        const Variable& g = context.inputs[0];
        const Variable& w = context.inputs[1];
        return input == 0 ? make_conv(context, context.upstream(), w)
                          : make_weight_gradient(context, context.upstream(), g, w);
      }));
  registry.add(make_convolution_op(
      "conv_weight_gradient", 3,  // (x, g, shape of w)
      [](const Node& node) {
        require_shape(node, 1, infer_conv_shape(node, node.shape(0), infer_static_shape(node, 2)),
                      "the output's gradient");
        return infer_static_shape(node, 2);
      },
      [](const DiffContext& context, std::size_t input) {
        const Variable& x = context.inputs[0];
        const Variable& g = context.inputs[1];
        return input == 0 ? make_input_gradient(context, g, context.upstream(), x)
                          : make_conv(context, x, context.upstream());
      }));
}

Variable conv(const Input& x, const Input& weights, const ConvOptions& options) {
  return make("conv", {x, weights}, conv_attributes(options));
}

Variable conv(const Input& x, const Input& weights, const Input& bias, const ConvOptions& options) {
  const Variable result = conv(x, weights, options);
  if (!compatible(bias.shape(), {weights.shape()[0]})) {
    fail(ErrorCode::shape_mismatch, "conv: the bias ", bias,
         " needs one value for each output channel of ", weights);
  }
  return result.shape().has_rank() || options.layout == Layout::channels_last
             ? bias_add(result, bias, options.layout)
             : result + align_to_axis(bias, 1, weights.shape().rank());
}

Variable bias_add(const Input& x, const Input& bias, Layout layout) {
  if (layout == Layout::channels_last) return x + reshaped(bias, {extent(x, -1)});
  return x + align_to_axis(reshaped(bias, {extent(x, 1)}), 1, x.shape().rank());
}

Variable depthwise_conv(const Input& x, const Input& weights, ConvOptions options) {
  const Dim& channels = x.shape()[channel_axis(options.layout)];
  if (!channels.is_known())
    fail(ErrorCode::shape_mismatch, "depthwise_conv: the channels of ", x, " must be known");
  options.groups = channels.size();
  return conv(x, weights, options);
}

Variable separable_conv(const Input& x, const Input& depth_weights, const Input& point_weights,
                        const ConvOptions& options) {
  return conv(depthwise_conv(x, depth_weights, options), point_weights, {.layout = options.layout});
}

Variable conv_transpose(const Input& x, const Input& weights, const ConvTransposeOptions& options) {
  const int rank = spatial_rank(weights.shape());
  const bool is_channels_last = options.layout == Layout::channels_last;
  const Integers strides = for_each_axis(options.stride.values, rank, 1, "stride");
  const Integers dilations = for_each_axis(options.dilation.values, rank, 1, "dilation");
  const Integers output_padding =
      for_each_axis(options.output_padding.values, rank, 0, "output padding");
  const auto padding = padding_sides(options.padding.values, rank);
  Extents sizes{extent(x, 0)};
  for (int i = 0; i < rank; ++i) {
    if (output_padding[i] >= (options.padding.is_same ? 1 : strides[i]))
      fail(ErrorCode::invalid_argument,
           "conv_transpose: the output padding must be below the stride, and 0 with "
           "Padding::same()");
    const Extent strided_size = extent(x, i + first_spatial_axis(options.layout)) * strides[i];
    const Extent dilated_window = (extent(weights, i + 2) - 1) * dilations[i] + 1;
    sizes.push_back(options.padding.is_same ? strided_size
                                            : strided_size + dilated_window +
                                                  (output_padding[i] - strides[i] -
                                                   padding[i].first - padding[i].second));
  }
  sizes.insert(is_channels_last ? sizes.end() : sizes.begin() + 1,
               extent(weights, 1) * options.groups);
  return make("conv_input_gradient", {x, weights, make_size_list(x, sizes)},
              conv_attributes({options.stride, options.padding, options.dilation, options.groups,
                               options.layout}));
}

Variable conv_transpose(const Input& x, const Input& weights, const Input& bias,
                        const ConvTransposeOptions& options) {
  return bias_add(conv_transpose(x, weights, options), bias, options.layout);
}

}  // namespace gradgraph
