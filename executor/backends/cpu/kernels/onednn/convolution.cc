#include "base/memory.h"
#include "executor/backends/cpu/kernels/onednn/onednn.h"
#include "executor/backends/cpu/kernels/onednn/step.h"

namespace gradgraph::engine::onednn {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

memory::desc describe_image(const View& image, DType dtype) {
  memory::dims sizes{image.shape.front(), image.shape.back()};
  sizes.insert(sizes.end(), image.shape.begin() + 1, image.shape.end() - 1);
  return {sizes, to_onednn_type(dtype),
          std::array{Tag::nwc, Tag::nhwc, Tag::ndhwc}.at(image.rank() - 3)};
}

/// From [window..., in, out] to oneDNN's [groups, out, in, window...], without groups if there is
/// one.
View to_onednn_order(const View& weights, std::int64_t groups) {
  Sizes order = get_identity_order(weights.rank() - 2);
  order.insert(order.begin(), {weights.rank() - 1, weights.rank() - 2});
  View ordered = weights.transposed(order);
  if (groups == 1) return ordered;
  Sizes grouped = ordered.shape;
  grouped[0] /= groups;
  grouped.insert(grouped.begin(), groups);
  return ordered.reshaped(grouped);
}

struct Geometry {
  Geometry(const Window& window, int spatial_rank) {
    for (const WindowAxis& axis : std::span(window.axes).last(spatial_rank)) {
      strides.push_back(axis.stride);
      dilations.push_back(axis.dilation - 1);
      before.push_back(axis.pad_before);
      after.push_back(axis.pad_after);
    }
  }

  memory::dims strides;
  memory::dims dilations;
  memory::dims before;
  memory::dims after;
};

/// For a strided window of one pixel and fewer channels than a vector, oneDNN 3.13 writes past its
/// scratch area, and the weights' gradient comes out wrong.
bool overruns_scratch(const ConvShape& shape) {
  return shape.direction == ConvDirection::weight_gradient && shape.window.taps() == 1 &&
         shape.input_channels < 16 * shape.window.groups &&
         std::ranges::any_of(
             shape.window.axes, [](const WindowAxis& axis) { return axis.stride > 1; });
}

/// oneDNN's tables and generated code grow with these sizes, to gigabytes, and planning
/// must not. The bounds come from preparing random shapes with AVX2.
bool is_cheap_to_prepare(const ConvShape& shape) {
  constexpr std::int64_t max_overlapping_windows = 1 << 8;
  constexpr std::int64_t max_channels = 1 << 13;
  constexpr std::int64_t max_unrolled_elements = 1 << 20;
  const std::int64_t max_taps = shape.window.groups > 1 ? 1 << 10 : 1 << 12;
  // It allocates 32 bytes for each column, or 900 in the weights' gradient.
  const std::int64_t max_axis_length =
      shape.direction == ConvDirection::weight_gradient ? 1 << 14 : 1 << 19;
  const auto is_within_bounds = [&](const WindowAxis& axis) {
    const std::int64_t span = (axis.size - 1) * axis.dilation + 1;
    return std::max(axis.pad_before, axis.pad_after) <= span &&
           axis.pad_before + axis.input + axis.pad_after <= max_axis_length &&
           axis.stride <= max_taps && axis.size / axis.stride <= max_overlapping_windows;
  };
  const WindowAxis& row = shape.window.axes.back();
  const bool unrolls_row =
      shape.direction == ConvDirection::input_gradient && row.input % row.stride != 0;
  return shape.window.taps() <= max_taps &&
         std::max(shape.input_channels, shape.output_channels) <= max_channels &&
         std::ranges::all_of(shape.window.axes, is_within_bounds) &&
         (!unrolls_row || row.input * round_up(shape.output_channels, 16) <= max_unrolled_elements);
}

}  // namespace

bool add_convolution(BlockBuilder& builder, const ConvShape& shape, const View& first,
                     const View& second, const View& result, bool in_bf16) try {
  if (!is_available() || overruns_scratch(shape) || !is_cheap_to_prepare(shape)) return false;
  const ConvDirection direction = shape.direction;
  const auto read = [&](const View& image) {
    return in_bf16 ? round_to_bf16(builder, image) : image;
  };
  const View input = direction == ConvDirection::input_gradient ? result : read(first);
  const View output = direction == ConvDirection::forward
                          ? result
                          : read(direction == ConvDirection::input_gradient ? first : second);
  const DType operands = in_bf16 ? DType::bf16 : DType::f32;
  const View weights = to_onednn_order(
      direction == ConvDirection::weight_gradient ? result : second, shape.window.groups);
  const memory::desc source = describe_image(input, input.dtype);
  const memory::desc destination = describe_image(output, output.dtype);
  const memory::desc filter =
      describe_any_layout({weights.shape.begin(), weights.shape.end()}, operands);
  const auto [strides, dilations, before, after] = Geometry(shape.window, input.rank() - 2);
  constexpr dnnl::algorithm direct = dnnl::algorithm::convolution_direct;
  constexpr bool may_be_empty = true;

  set_thread_count(builder.threads());
  const dnnl::convolution_forward::primitive_desc forward(
      get_cpu_engine(), dnnl::prop_kind::forward_training, direct, describe_image(input, operands),
      filter, destination, strides, dilations, before, after, make_attributes(), may_be_empty);
  if (!forward) return false;
  if (direction == ConvDirection::forward) {
    if (!is_optimized(forward)) return false;
    add_step(builder, "conv", forward,
             {{DNNL_ARG_SRC, source, input},
              {DNNL_ARG_WEIGHTS, forward.weights_desc(),
               reorder_to_layout(builder, weights, forward.weights_desc())},
              {DNNL_ARG_DST, destination, output}});
  } else if (direction == ConvDirection::input_gradient) {
    const dnnl::convolution_backward_data::primitive_desc backward(
        get_cpu_engine(), direct, source, filter, destination, strides, dilations, before, after,
        forward, make_attributes(), may_be_empty);
    if (!is_optimized(backward)) return false;
    add_step(builder, "conv_input_gradient", backward,
             {{DNNL_ARG_DIFF_DST, destination, output},
              {DNNL_ARG_WEIGHTS, backward.weights_desc(),
               reorder_to_layout(builder, weights, backward.weights_desc())},
              {DNNL_ARG_DIFF_SRC, source, input}});
  } else {
    const dnnl::convolution_backward_weights::primitive_desc backward(
        get_cpu_engine(), direct, source, describe_any_layout(filter.get_dims(), DType::f32),
        destination, strides, dilations, before, after, forward, make_attributes(), may_be_empty);
    if (!is_optimized(backward)) return false;
    const memory::desc chosen = backward.diff_weights_desc();
    const View packed = builder.scratch(static_cast<std::int64_t>(chosen.get_size()));
    add_step(builder, "conv_weight_gradient", backward,
             {{DNNL_ARG_SRC, source, input},
              {DNNL_ARG_DIFF_DST, destination, output},
              {DNNL_ARG_DIFF_WEIGHTS, chosen, packed}});
    add_reorder(builder, chosen, packed, describe_view(weights), weights);
  }
  return true;
} catch (const dnnl::error&) {
  return false;  // It cannot describe every size that we can.
}

}  // namespace gradgraph::engine::onednn
