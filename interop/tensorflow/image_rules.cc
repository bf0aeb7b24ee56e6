// Convolution, pooling, batch norm, resizing and block rearrangement.

#include "interop/branches.h"
#include "interop/layers.h"
#include "interop/tensorflow/rules.h"
#include "ops/extent_forms.h"
#include "ops/ops.h"
#include "ops/resampling.h"
#include "ops/rules.h"

namespace gradgraph::interop {
namespace {

int get_spatial_rank(const ForeignNode& node) {
  return node.op.find("3D") == std::string::npos ? 2 : 3;
}

Layout get_layout(ForeignNode& node) {
  return node.choice("data_format", {"NHWC", "NCHW", "NDHWC", "NCDHW"}).ends_with('C')
             ? Layout::channels_last
             : Layout::channels_first;
}

Variable get_image(const ForeignNode& node, std::size_t input = 0) {
  return assume_rank(node[input], get_spatial_rank(node) + 2);
}

/// The spatial entries of a list that has `entries_per_axis` for every axis of an image. The others
/// must be `neutral`.
Integers get_spatial_entries(ForeignNode& node, const std::string& attribute, std::int64_t neutral,
                             std::size_t entries_per_axis = 1) {
  const std::size_t spatial_rank = get_spatial_rank(node);
  const std::size_t entry_count = (spatial_rank + 2) * entries_per_axis;
  const Integers all = node.integers(attribute, Integers(entry_count, neutral));
  const std::size_t first = (get_layout(node) == Layout::channels_last ? 1 : 2) * entries_per_axis;
  Integers spatial_entries;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const bool is_spatial = i >= first && i < first + spatial_rank * entries_per_axis;
    if (all.size() != entry_count || (!is_spatial && all[i] != neutral))
      fail(ErrorCode::invalid_argument, "the attribute '", attribute,
           "' is supported only on the spatial axes, and not as ", format_list(all));
    if (is_spatial) spatial_entries.push_back(all[i]);
  }
  return spatial_entries;
}

/// Reorders (before, after) pairs into all befores followed by all afters.
Integers deinterleave_pairs(const Integers& pairs) {
  Integers sides;
  for (const std::size_t side : {0, 1}) {
    for (std::size_t i = side; i < pairs.size(); i += 2) sides.push_back(pairs[i]);
  }
  return sides;
}

Padding get_padding(ForeignNode& node) {
  const std::string kind = node.choice("padding", {"VALID", "SAME", "EXPLICIT"});
  if (kind == "EXPLICIT")
    return deinterleave_pairs(get_spatial_entries(node, "explicit_paddings", 0, 2));
  node.ignore({"explicit_paddings"});
  return kind == "SAME" ? Padding::same() : Padding(0);
}

ConvOptions get_conv_options(ForeignNode& node, std::int64_t groups = 1) {
  node.ignore({"use_cudnn_on_gpu"});
  return {get_spatial_entries(node, "strides", 1), get_padding(node),
          get_spatial_entries(node, "dilations", 1), groups, get_layout(node)};
}

PoolOptions get_pool_options(ForeignNode& node) {
  return {get_spatial_entries(node, "ksize", 1), get_spatial_entries(node, "strides", 1),
          get_padding(node), 1, get_layout(node)};
}

/// From [window..., input channels, output channels].
Variable convert_filters(const ForeignNode& node, const Variable& filters) {
  return transpose(filters,
                   get_spatial_rank(node) == 2 ? Integers{3, 2, 0, 1} : Integers{4, 3, 0, 1, 2});
}

/// The number of groups follows from the number of channels, and is 1 if that is unknown.
Variable build_conv(ForeignNode& node, const Variable& image, const Variable& filters) {
  const Dim channels = image.shape()[get_layout(node) == Layout::channels_last ? -1 : 1];
  const std::int64_t group_channels = filters.shape()[-2].size();
  return conv(
      image, convert_filters(node, filters),
      get_conv_options(
          node, channels.is_known() && group_channels > 0 ? channels.size() / group_channels : 1));
}

/// A loop over the groups, whose number is known only in a plan.
Variable build_conv_per_group(ForeignNode& node, const Variable& image, const Variable& filters,
                              int channel_axis) {
  const Extent group_count = extent(image, channel_axis) / extent(filters, -2);
  const auto split_groups = [&](const Variable& x, int axis, const Extent& group_size) {
    return move_axis(
        reshaped(x, concat_extents(concat_extents(extents(x, 0, axis), {group_count, group_size}),
                                   extents(x, axis + 1))),
        axis, 0);
  };
  const Variable results =
      scan(
          [&](const Variables&, const Variables& group) {
            return ScanResult{{}, {build_conv(node, group[0], group[1])}};
          },
          {},
          {split_groups(image, channel_axis, extent(filters, -2)),
           split_groups(filters, filters.shape().rank() - 1, extent(filters, -1) / group_count)})
          .outputs[0];
  Extents sizes = extents(results, 1);
  sizes[channel_axis] = extent(filters, -1);
  return reshaped(move_axis(results, 0, channel_axis), sizes);
}

Variable import_conv(ForeignNode& node) {
  const Variable image = get_image(node);
  const Variable filters = node[1];
  const int channel_axis = get_layout(node) == Layout::channels_last ? image.shape().rank() - 1 : 1;
  if (image.shape()[channel_axis].is_known()) return build_conv(node, image, filters);
  return build_conditional(
      axis_size(image, channel_axis) > axis_size(filters, -2),
      [&] { return Variables{build_conv_per_group(node, image, filters, channel_axis)}; },
      [&] { return Variables{build_conv(node, image, filters)}; })[0];
}

Variable import_conv_input_gradient(ForeignNode& node) {
  const Variable upstream = get_image(node, 2);
  const Variable sizes = node.setting(0);
  const Variable forward = build_conv(
      node,
      assume_rank(broadcast_to(make_scalar_like(upstream, 0), sizes), upstream.shape().rank()),
      node[1]);
  return make("conv_input_gradient", {upstream, convert_filters(node, node[1]), sizes},
              forward.producer().value_or(Node()).named_attributes());
}

/// Returns the result and, if they are used, the updated mean and unbiased variance.
Variables import_batch_norm(ForeignNode& node) {
  // A factor of 1 leaves the running statistics to other nodes, which a frozen graph lacks.
  const double factor = node.real("exponential_avg_factor", 1);
  const bool is_training = node.flag("is_training", true);
  Variables results{build_batch_norm(
      node,
      {node.real("epsilon", 1e-4F), factor == 1 ? 0.01 : factor, is_training, get_layout(node)})};
  if (node.output_count == 1) return results;
  if (!is_training)
    return {results[0], node.input(3, Role::statistic), node.input(4, Role::statistic)};
  const Variable x = cast(node[0], node[1].dtype());
  Integers axes = axis_range(0, x.shape().rank());
  std::erase(axes, get_layout(node) == Layout::channels_last ? x.shape().rank() - 1 : 1);
  const Variable count = reduced_count(x, axes);
  for (const Variable& statistic :
       {mean(x, axes), variance(x, axes) * count / maximum(count - 1, 1)})
    results.push_back(factor == 1
                          ? statistic
                          : factor * statistic +
                                (1 - factor) * node.input(results.size() + 2, Role::statistic));
  return results;
}

/// The block covers the axes after the batch, and any number of further axes may follow.
Variable import_batch_blocks(ForeignNode& node) {
  Variable x = node[0];
  const Integers block = node.numbers(1);
  const int first_trailing = 1 + static_cast<int>(block.size());
  if (x.shape().rank() < first_trailing)
    fail(ErrorCode::shape_mismatch, "block_shape has ", block.size(),
         " sizes, but the input has the shape ", x.shape());
  std::vector<Margins> margins = read_margins(node.setting(2));
  if (margins.size() != block.size())
    fail(ErrorCode::shape_mismatch, "block_shape has ", block.size(),
         " sizes, but there are margins for ", margins.size(), " axes");
  margins.push_back({0, 0});
  const Extents trailing = extents(x, first_trailing);
  if (trailing.size() != 1)
    x = reshaped(x, concat_extents(extents(x, 0, first_trailing), {element_count(trailing)}));
  const BlockOptions options{.layout = Layout::channels_last};
  if (node.op == "SpaceToBatchND") {
    x = space_to_batch(pad_with_value(x, margins, make_scalar_like(x, 0)), block, options);
  } else {
    x = batch_to_space(x, block, options);
    for (int axis = 1; axis < first_trailing; ++axis) {
      const auto& [before, after] = margins[axis - 1];
      if (before.known() != 0 || after.known() != 0)
        x = slice_axis(x, axis, before, extent(x, axis) - before - after);
    }
  }
  return reshaped(x, concat_extents(extents(x, 0, first_trailing), trailing));
}

/// Coordinates are rounded as in TensorFlow's f32 arithmetic, which can select another pixel.
Variable build_resize(ForeignNode& node, bool aligns_corners) {
  const bool half_pixel = node.flag("half_pixel_centers");
  const bool is_nearest = node.op == "ResizeNearestNeighbor";
  const Extents sizes = to_extents(node.setting(1));
  if (sizes.size() != 2)
    fail(ErrorCode::shape_mismatch, "size must have 2 elements, not ", sizes.size());
  Variable x = is_nearest ? get_image(node) : cast(get_image(node), DType::f32);
  for (const int axis : {1, 2}) {
    const Variable input_size = extent(x, axis).scalar(x, DType::f64);
    const Variable size = sizes[axis - 1].scalar(x, DType::f64);
    const Variable scale = round_to_f32(
        aligns_corners ? where(size > 1, (input_size - 1) / (size - 1), 0) : input_size / size);
    const Variable coordinates =
        round_to_f32((cast(iota(x, sizes[axis - 1]), DType::f64) + (half_pixel ? 0.5 : 0)) * scale);
    x = is_nearest ? gather(x,
                            cast(minimum(coordinates + (aligns_corners ? 0.5 : 0), input_size - 1),
                                 DType::i64),
                            axis)
                   : resample_axis(x, axis, round_to_f32(coordinates - (half_pixel ? 0.5 : 0)),
                                   {make_scalar_like(scale, 1),
                                    [](const Variable& distance) { return 1 - distance; }, false});
  }
  return x;
}

}  // namespace

void add_tensorflow_image_rules(RuleTable& table) {
  table.add("BiasAdd", [](ForeignNode& node) {
    return node[0] + (get_layout(node) == Layout::channels_last
                          ? node[1]
                          : align_to_axis(node[1], 1, node[0].shape().rank()));
  });
  table.add("Conv2D Conv3D", import_conv);
  table.add("FusedResizeAndPadConv2D", [](ForeignNode& node) {
    const Variable resized =
        cast(build_resize(node, node.flag("resize_align_corners")), node[0].dtype());
    return build_conv(node, build_mirror_pad(node, resized, node.setting(2)), node[3]);
  });
  table.add("DepthwiseConv2dNative", [](ForeignNode& node) {
    const Integers sizes = node[1].shape().sizes();
    if (sizes.size() != 4) fail(ErrorCode::shape_mismatch, "the weights must have four axes");
    return conv(get_image(node),
                transpose(reshape(node[1], {sizes[0], sizes[1], 1, -1}), {3, 2, 0, 1}),
                get_conv_options(node, sizes[2]));
  });
  table.add("Conv2DBackpropInput Conv3DBackpropInputV2", import_conv_input_gradient);
  table.add("MaxPool MaxPool3D AvgPool AvgPool3D", [](ForeignNode& node) {
    return (node.op.starts_with("Max") ? max_pool : average_pool)(get_image(node),
                                                                  get_pool_options(node));
  });
  table.add("MaxPoolGrad", [](ForeignNode& node) {
    const Node pool = max_pool(get_image(node), get_pool_options(node)).producer().value_or(Node());
    return make("max_pool_gradient", {pool.inputs[0], get_image(node, 2)}, pool.named_attributes());
  });
  table.add("LRN", [](ForeignNode& node) {
    return local_response_norm(
        get_image(node), {node.integer("depth_radius", 5), node.real("bias", 1),
                          node.real("alpha", 1), node.real("beta", 0.5), Layout::channels_last});
  });
  table.add("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3", import_batch_norm);
  table.add("SpaceToBatchND BatchToSpaceND", import_batch_blocks);
  table.add("SpaceToDepth DepthToSpace", [](ForeignNode& node) {
    return (node.op == "SpaceToDepth" ? space_to_depth : depth_to_space)(
        get_image(node), node.required<std::int64_t>("block_size"), get_layout(node));
  });
  table.add("ResizeBilinear ResizeNearestNeighbor",
            [](ForeignNode& node) { return build_resize(node, node.flag("align_corners")); });
}

}  // namespace gradgraph::interop
