#include "ops/patches.h"

#include <limits>

#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/extent.h"
#include "ops/extent_forms.h"
#include "ops/indexing.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/window_rules.h"

namespace gradgraph {
namespace {

// im2col and col2im

bool is_channels_last(const Node& node) { return node.attribute<bool>("channels_last"); }
std::vector<WindowAxis> get_patch_axes(const Node& node, const Shape& image) {
  return get_window_axes(node, image, node.attribute<Integers>("window"));
}

Shape infer_columns_shape(const Node& node, const Shape& image) {
  if (!image.has_rank()) return image;
  const std::vector<WindowAxis> axes = get_patch_axes(node, image);
  std::vector<Dim> dims{image[0]};
  for (const bool is_window : {!is_channels_last(node), is_channels_last(node)}) {
    for (const WindowAxis& axis : axes) dims.emplace_back(is_window ? axis.size : axis.output);
  }
  dims.insert(is_channels_last(node) ? dims.end() : dims.begin() + 1, get_channel_dim(node, image));
  return dims;
}

/// An image with its spatial axes padded and flattened, and the indices of each window's elements
/// in it.
struct FlattenedImage {
  FlattenedImage(const Node& node, const Shape& image)
      : axis(is_channels_last(node) ? 1 : 2), sizes(image.sizes()) {
    const std::vector<WindowAxis> axes = get_patch_axes(node, image);
    const int rank = static_cast<int>(axes.size());
    const Variable& graph_source = node.inputs[0];
    std::int64_t pixels = 1;
    indices = graph_source.graph().constant(Tensor::zeros({}, DType::i64));
    widths.resize(sizes.size() - axis);
    for (int i = rank - 1; i >= 0; --i) {
      const WindowAxis& window = axes[i];
      const int first_tap = is_channels_last(node) ? rank : 0;
      const std::int64_t padded = sizes[axis + i] += window.pad_before + window.pad_after;
      // A step that leaves the image is never taken.
      const auto steps = [&](std::int64_t count, std::int64_t step) {
        return iota(graph_source, count) * (std::min(step, padded) * pixels);
      };
      indices += align_to_axis(steps(window.size, window.dilation), first_tap + i, 2 * rank);
      indices += align_to_axis(steps(window.output, window.stride), rank - first_tap + i, 2 * rank);
      widths[i] = {window.pad_before, window.pad_after};
      pixels *= padded;
    }
    flattened_sizes = is_channels_last(node) ? Integers{sizes[0], pixels, sizes.back()}
                                             : Integers{sizes[0], sizes[1], pixels};
  }

  int axis;
  Integers sizes;
  Integers flattened_sizes;
  std::vector<PadWidth> widths;
  Variable indices;
};

Variables decompose_im2col(const Node& node) {
  std::vector<Dim> image = node.shape(0).dims();
  image[0] = 1;  // An export may have a dynamic batch size.
  FlattenedImage flattened(node, image);
  flattened.flattened_sizes[0] = first_axis_code;
  const Variable padded =
      pad(node.inputs[0], flattened.widths, {.value = node.attribute<double>("fill")});
  return {gather(reshape(padded, make_list_constant(padded, flattened.flattened_sizes)),
                 flattened.indices, flattened.axis)};
}

/// x without these widths at the ends of its last axes.
Variable crop(Variable x, const std::vector<PadWidth>& widths) {
  for (std::int64_t axis = -std::ssize(widths); axis < 0; ++axis) {
    const auto [before, after] = widths[widths.size() + axis];
    if (before != 0 || after != 0)
      x = slice_axis(x, axis, before, extent(x, axis) - before - after);
  }
  return x;
}

Variables decompose_col2im(const Node& node) {
  const FlattenedImage flattened(node, infer_static_shape(node, 1));
  const Variable zeros =
      broadcast_to(make_scalar_like(node.inputs[0], 0), flattened.flattened_sizes);
  return {crop(reshape(scatter_add(zeros, flattened.indices, node.inputs[0], flattened.axis),
                       flattened.sizes),
               flattened.widths)};
}

std::vector<NamedAttribute> patch_attributes(const PatchOptions& options, double fill = 0) {
  std::vector<NamedAttribute> attributes =
      window_attributes(options.stride, options.padding, options.dilation, options.layout);
  attributes.insert(attributes.end(), {{"window", options.window.values}, {"fill", fill}});
  return attributes;
}

// Blocks

/// The sizes of an image, and of the blocks that it is split into.
struct BlockLayout {
  BlockLayout(const Variable& x, const PerAxis& block, Layout layout)
      : rank(spatial_rank(x.shape())),
        has_channels_last(layout == Layout::channels_last),
        sizes(for_each_axis(block.values, rank, 1, "block")),
        batch(extent(x, 0)),
        channels(extent(x, channel_axis(layout))),
        spatial_extents(extents(x, first_spatial_axis(layout), rank + first_spatial_axis(layout))),
        block_extents(sizes.begin(), sizes.end()) {}

  Extents image(const Extent& examples, const Extents& depth, const Extents& spatial) const {
    return concat_extents({examples}, has_channels_last ? concat_extents(spatial, depth)
                                                        : concat_extents(depth, spatial));
  }

  /// Each spatial axis as its blocks and the offsets within a block.
  Extents interleave_extents(const Extents& outer) const {
    Extents pairs;
    for (int i = 0; i < rank; ++i) pairs.insert(pairs.end(), {outer[i], sizes[i]});
    return pairs;
  }

  Extents scale_extents(bool up) const {
    Extents result;
    for (int i = 0; i < rank; ++i)
      result.push_back(up ? spatial_extents[i] * sizes[i]
                          : divide_exactly(spatial_extents[i], sizes[i]));
    return result;
  }

  static Extent divide_exactly(const Extent& size, const Extent& parts) {
    if (size.known().value_or(0) % parts.known().value_or(1) != 0)
      fail(ErrorCode::shape_mismatch, "the size ", size.known().value_or(0),
           " is no multiple of the block's ", parts.known().value_or(1));
    return size / parts;
  }

  /// The permutation that moves an interleaved image's block offsets to the batch or the channels.
  Integers order(bool to_batch) const {
    const int first = has_channels_last ? 1 : 2;
    Integers axes{0};
    for (int i = 0; i < rank; ++i) axes.push_back(first + 2 * i);
    const auto channel = axes.insert(has_channels_last ? axes.end() : axes.begin() + 1,
                                     has_channels_last ? 2 * rank + 1 : 1);
    const std::ptrdiff_t position = to_batch ? 0 : channel - axes.begin();
    for (int i = 0; i < rank; ++i) axes.insert(axes.begin() + position + i, first + 2 * i + 1);
    return axes;
  }

  Variable pack_blocks(const Variable& x, bool to_batch) const {
    const Extents outer = scale_extents(false);
    const Variable transposed = transpose(
        reshaped(x, image(batch, {channels}, interleave_extents(outer))), order(to_batch));
    const Extent count = element_count(block_extents);
    return reshaped(transposed, to_batch ? image(batch * count, {channels}, outer)
                                         : image(batch, {channels * count}, outer));
  }

  Variable unpack_blocks(const Variable& x, bool from_batch) const {
    const Extent examples =
        from_batch ? divide_exactly(batch, element_count(block_extents)) : batch;
    const Extent depth =
        from_batch ? channels : divide_exactly(channels, element_count(block_extents));
    const Extents split_sizes =
        from_batch ? concat_extents(block_extents, image(examples, {depth}, spatial_extents))
                   : image(examples, concat_extents(block_extents, {depth}), spatial_extents);
    const Variable transposed =
        make("transpose", {reshaped(x, split_sizes), make_list_constant(x, order(from_batch))},
             {{"inverse", true}});
    return reshaped(transposed, image(examples, {depth}, scale_extents(true)));
  }

  int rank;
  bool has_channels_last;
  Integers sizes;
  Extent batch;
  Extent channels;
  Extents spatial_extents;
  Extents block_extents;
};

std::vector<PadWidth> get_pad_widths(const Variable& x, const BlockOptions& options) {
  if (options.padding.is_same)
    fail(ErrorCode::invalid_argument,
         "block padding must be explicit integers; Padding::same() is not supported");
  std::vector<PadWidth> widths;
  for (const auto [before, after] : padding_sides(options.padding.values, spatial_rank(x.shape())))
    widths.push_back({before, after});
  if (options.layout == Layout::channels_last) widths.emplace_back();
  return widths;
}

}  // namespace

void register_patch_ops(OpRegistry& registry) {
  registry.add({
      .name = "im2col",
      .attributes = patch_attributes({}),
      .infer =
          [](const Node& node) {
            return TensorTypes{{node.dtype(0), infer_columns_shape(node, node.shape(0))}};
          },
      .do_diff =
          [](const DiffContext& context) {
            return call_op("col2im", {context.upstream(), shape_of(context.inputs[0])},
                           context.named_attributes());
          },
      .decompose = decompose_im2col,
      .type = OpType::shape,
  });
  registry.add({
      .name = "col2im",  // (columns, shape of the image)
      .min_inputs = 2,
      .first_static_input = 1,
      .attributes = patch_attributes({}),
      .infer =
          [](const Node& node) {
            require_shape(node, 0, infer_columns_shape(node, infer_static_shape(node, 1)),
                          "the columns");
            return TensorTypes{
                {common_dtype(node, Accepts::numbers, 0, 1), infer_static_shape(node, 1)}};
          },
      .do_diff =
          [](const DiffContext& context) {
            std::vector<NamedAttribute> attributes = context.named_attributes();
            attributes.push_back({"fill", 0.0});
            return call_op("im2col", {context.upstream()}, attributes);
          },
      .decompose = decompose_col2im,
      .type = OpType::shape,
  });
}

Variable im2col(const Input& x, const PatchOptions& options) {
  return make("im2col", {x}, patch_attributes(options));
}

Variable col2im(const Input& columns, const Integers& sizes, const PatchOptions& options) {
  const bool has_channels_last = options.layout == Layout::channels_last;
  Extents image = concat_extents({extent(columns, 0)}, {sizes.begin(), sizes.end()});
  image.insert(has_channels_last ? image.end() : image.begin() + 1,
               extent(columns, channel_axis(options.layout)));
  return make("col2im", {columns, make_size_list(columns, image)}, patch_attributes(options));
}

Variable extract_patches(const Input& x, const PatchOptions& options) {
  const Variable columns = im2col(x, options);
  const int rank = spatial_rank(x.shape());
  const int first = options.layout == Layout::channels_last ? 1 + rank : 1;
  const Extent depth = element_count(extents(columns, first, first + rank + 1));
  return reshaped(columns, concat_extents(concat_extents(extents(columns, 0, first), {depth}),
                                          extents(columns, first + rank + 1)));
}

Variable morphological_dilation(const Input& x, const Input& weights, PatchOptions options) {
  const int rank = spatial_rank(x.shape());
  const std::vector<Dim>& sizes = weights.shape().dims();
  if (std::ssize(sizes) != rank + 1)
    fail(ErrorCode::shape_mismatch, "the weights ", weights, " must be [channels, window...] for ",
         x);
  options.window = Shape(std::vector(sizes.begin() + 1, sizes.end())).sizes();
  const Variable columns =
      make("im2col", {x}, patch_attributes(options, -std::numeric_limits<double>::infinity()));
  if (options.layout == Layout::channels_last)
    return max(columns + move_axis(weights, 0, -1), axis_range(1 + rank, 1 + 2 * rank));
  return max(columns + expand_dims(weights, axis_range(-rank, 0)), axis_range(2, 2 + rank));
}

Variable upsample(const Input& x, const PerAxis& factor, Layout layout) {
  const BlockLayout blocks(x, factor, layout);
  Variable result = x;
  for (int i = blocks.rank - 1; i >= 0; --i)
    result = repeat(result, blocks.sizes[i], i + first_spatial_axis(layout));
  return result;
}

Variable space_to_depth(const Input& x, const PerAxis& block, Layout layout) {
  return BlockLayout(x, block, layout).pack_blocks(x, false);
}
Variable depth_to_space(const Input& x, const PerAxis& block, Layout layout) {
  return BlockLayout(x, block, layout).unpack_blocks(x, false);
}

Variable space_to_batch(const Input& x, const PerAxis& block, const BlockOptions& options) {
  const Variable padded = pad(x, get_pad_widths(x, options));
  return BlockLayout(padded, block, options.layout).pack_blocks(padded, true);
}

Variable batch_to_space(const Input& x, const PerAxis& block, const BlockOptions& options) {
  return crop(BlockLayout(x, block, options.layout).unpack_blocks(x, true),
              get_pad_widths(x, options));
}

}  // namespace gradgraph
