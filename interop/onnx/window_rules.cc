// Convolution and pooling.

#include "ops/window_rules.h"

#include <ranges>

#include "base/memory.h"
#include "interop/branches.h"
#include "interop/onnx/rules.h"
#include "interop/quantization.h"
#include "ops/extent_forms.h"

namespace gradgraph::interop {
namespace {

/// The window geometry of a convolution or pooling node.
struct WindowGeometry {
  WindowGeometry(ForeignNode& node, Variable image, const Integers& window)
      : rank(static_cast<int>(window.size())),
        sizes(for_each_axis(window, rank, 1, "window")),
        strides(for_each_axis(node.integers("strides", {1}), rank, 1, "stride")),
        dilations(for_each_axis(node.integers("dilations", {1}), rank, 1, "dilation")),
        pads(for_each_axis(node.integers("pads", {0}), 2 * rank, 0, "padding")),
        auto_pad(node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"})),
        x(std::move(image)) {}

  std::int64_t get_dilated_size(int axis) const { return (sizes[axis] - 1) * dilations[axis] + 1; }
  bool is_same() const { return auto_pad.starts_with("SAME"); }

  std::int64_t get_known_size(int axis) const {
    if (!x.shape().has_rank() || !x.shape()[axis + 2].is_known())
      fail(ErrorCode::shape_mismatch,
           "this padding is supported only where the image's size is known");
    return x.shape()[axis + 2].size();
  }

  void distribute_padding(int axis, std::int64_t total) {
    pads[axis] = auto_pad == "SAME_UPPER" ? total >> 1 : total - (total >> 1);
    pads[axis + rank] = total - pads[axis];
  }

  /// Resolves "same" padding to explicit sizes.
  const Integers& resolve_pads() {
    for (int axis = 0; axis < rank && is_same(); ++axis) {
      const std::int64_t size = strides[axis] == 1 ? 1 : get_known_size(axis);
      distribute_padding(
          axis,
          std::max<std::int64_t>(
              round_up(size, strides[axis]) - strides[axis] + get_dilated_size(axis) - size, 0));
    }
    return pads;
  }

  /// Applies "same" padding to x as zeros, for which its size need not be known. No padding
  /// remains.
  void pad_image_with_zeros() {
    x = assume_rank(x, rank + 2);
    Extents padded_sizes = extents(x, 0, 2);
    std::vector<Margins> margins;
    for (int axis = 0; axis < rank; ++axis) {
      const Extent size = extent(x, axis + 2);
      const Extent covered =
          ((size + strides[axis] - 1) / strides[axis] - 1) * strides[axis] + get_dilated_size(axis);
      const Extent total = covered - min_extent(covered, size);
      const Extent before = (auto_pad == "SAME_UPPER" ? total : total + 1) / 2;
      margins.push_back({before, total - before});
      padded_sizes.push_back(size + total);
    }
    x = reshaped(pad_with_value(x, margins, make_scalar_like(x, 0)), padded_sizes);
    auto_pad = "VALID";
    std::ranges::fill(pads, 0);
  }

  /// Whether the sizes of "same" padding depend on a size that is known only in a run.
  bool has_dynamic_padding() const {
    const auto is_known = [](const Dim& dim) { return dim.is_known(); };
    return is_same() &&
           std::ranges::any_of(strides, [](std::int64_t stride) { return stride > 1; }) &&
           (!x.shape().has_rank() ||
            !std::ranges::all_of(x.shape().dims() | std::views::drop(2), is_known));
  }

  Padding resolve_padding() {
    return auto_pad == "SAME_UPPER" ? Padding::same() : Padding(resolve_pads());
  }

  int rank;
  Integers sizes;
  Integers strides;
  Integers dilations;
  Integers pads;
  std::string auto_pad;
  Variable x;
};

Integers get_kernel_shape(ForeignNode& node) {
  const std::vector<Dim> dims = node[1].shape().dims();
  spatial_rank(dims);
  const Shape weight_window(std::vector(dims.begin() + 2, dims.end()));
  Integers sizes = node.attributes.contains("kernel_shape") ? node.integers("kernel_shape")
                                                            : weight_window.sizes();
  if (!compatible(weight_window, sizes))
    fail(ErrorCode::shape_mismatch, "the weights do not have the window ", format_list(sizes));
  return sizes;
}

Variable add_bias(ForeignNode& node, const Variable& image) {
  return node.has(2) ? image + align_to_axis(node[2], 1, node[1].shape().rank()) : image;
}

Variable import_conv(ForeignNode& node) {
  WindowGeometry geometry(node, node[0], get_kernel_shape(node));
  if (geometry.auto_pad == "SAME_LOWER" && geometry.has_dynamic_padding())
    geometry.pad_image_with_zeros();
  return add_bias(node, conv(geometry.x, node[1],
                             {geometry.strides, geometry.resolve_padding(), geometry.dilations,
                              node.integer("group", 1)}));
}

Variable import_conv_transpose(ForeignNode& node) {
  WindowGeometry geometry(node, node[0], get_kernel_shape(node));
  const int rank = geometry.rank;
  Integers output_padding =
      for_each_axis(node.integers("output_padding", {0}), rank, 0, "output padding");
  const Integers requested_shape = node.integers("output_shape");
  if (!requested_shape.empty() && std::ssize(requested_shape) < rank)
    fail(ErrorCode::shape_mismatch, "the output's shape needs ", rank, " sizes");
  std::vector<PadWidth> zeros(rank);
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t overhang =
        geometry.get_dilated_size(axis) + output_padding[axis] - geometry.strides[axis];
    if (!requested_shape.empty() || geometry.is_same()) {
      const std::int64_t total =
          requested_shape.empty()
              ? overhang
              : (Extent(geometry.get_known_size(axis)) * geometry.strides[axis] + overhang -
                 requested_shape[requested_shape.size() - rank + axis])
                    .known()
                    .value_or(0);
      // An output beyond the natural size extends only at the end.
      geometry.distribute_padding(axis, std::max<std::int64_t>(total, 0));
      geometry.pads[axis + rank] += std::min<std::int64_t>(total, 0);
    }
    // Output positions that no window covers are zero.
    const std::int64_t after = geometry.pads[axis + rank] - output_padding[axis];
    zeros[axis] = {0, std::max<std::int64_t>(-after, 0)};
    geometry.pads[axis + rank] = std::max<std::int64_t>(after, 0);
  }
  const Variable image = conv_transpose(
      node[0], node[1],
      {geometry.strides, geometry.pads, 0, geometry.dilations, node.integer("group", 1)});
  const bool has_zeros =
      std::ranges::any_of(zeros, [](PadWidth width) { return width.before + width.after > 0; });
  return add_bias(node, has_zeros ? pad(image, zeros) : image);
}

/// Pools with `pool`. With `counts_padding`, the padding is zeros that count as window elements.
Variables build_pool(ForeignNode& node, Variable x, bool counts_padding,
                     const std::function<Variables(const Variable&, const PoolOptions&)>& pool) {
  WindowGeometry geometry(node, x, node.required<Integers>("kernel_shape"));
  const int rank = geometry.rank;
  const bool rounds_up = node.flag("ceil_mode") && !geometry.is_same();
  const bool is_prepadded = counts_padding && geometry.has_dynamic_padding();
  if (is_prepadded) geometry.pad_image_with_zeros();
  if (is_prepadded || (!rounds_up && !counts_padding))
    return pool(geometry.x,
                {geometry.sizes, geometry.strides, geometry.resolve_padding(), geometry.dilations});
  const Integers explicit_pads = geometry.resolve_pads();
  Integers pads = counts_padding ? Integers(2 * rank, 0) : explicit_pads;
  std::vector<PadWidth> widths;
  for (int axis = 0; axis < rank; ++axis) {
    widths.push_back({explicit_pads[axis], explicit_pads[axis + rank]});
    pads[axis + rank] += rounds_up ? geometry.strides[axis] - 1 : 0;
  }
  if (counts_padding && std::ranges::max(explicit_pads) > 0) x = pad(x, widths);
  Variables results = pool(x, {geometry.sizes, geometry.strides, pads, geometry.dilations});
  // A window that would start after the image is dropped.
  for (int axis = 0; rounds_up && axis < rank; ++axis) {
    const Extent starts =
        (extent(geometry.x, axis + 2) + (explicit_pads[axis] - 1)) / geometry.strides[axis] + 1;
    for (Variable& result : results)
      result = slice_axis(result, axis + 2, 0, min_extent(extent(result, axis + 2), starts));
  }
  return results;
}

/// Indices are row-major over the whole tensor.
Variables import_max_pool(ForeignNode& node) {
  const Variable x = node[0];
  const bool column_major = node.flag("storage_order");
  const bool is_integer = !is_floating(x.dtype());
  Variables results = build_pool(
      node, is_integer ? to_float(x, DType::f32) : x, false,
      [&](const Variable& image, const PoolOptions& options) {
        if (node.output_count < 2) return Variables{max_pool(image, options)};
        auto [values, indices] = max_pool_with_indices(image, options);
        const Extents spatial_sizes = extents(x, 2);
        const Variable flat_indices = iota(x, element_count(spatial_sizes));
        if (column_major)
          indices = gather(
              reshape(
                  transpose(reshaped(flat_indices, {spatial_sizes.rbegin(), spatial_sizes.rend()})),
                  {-1}),
              indices);
        return Variables{values, indices + (positions(x, 0) * axis_size(x, 1) + positions(x, 1)) *
                                               axis_size(flat_indices, 0)};
      });
  if (is_integer) results[0] = to_quantized(results[0], x.dtype());
  return results;
}

Variable import_lp_pool(ForeignNode& node) {
  const auto p = static_cast<double>(node.integer("p", 2));
  const Variable sums = build_pool(
      node, pow(abs(node[0]), p), false, [](const Variable& image, const PoolOptions& options) {
        const int rank = spatial_rank(image.shape());
        return Variables{
            sum(im2col(image, {options.window, options.stride, options.padding, options.dilation}),
                axis_range(2, 2 + rank))};
      })[0];
  return pow(sums, 1 / p);
}

/// Indices that the model computes come from a MaxPool, and count in `output_shape`, which is that
/// pool's input shape. Fed or stored ones count as in ONNX's node tests: in the smallest shape that
/// undoes the pooling, which `output_shape` only extends.
Variable import_max_unpool(ForeignNode& node) {
  const Variable x = node[0];
  const WindowGeometry geometry(node, x, node.required<Integers>("kernel_shape"));
  Extents sizes = extents(x, 0, 2);
  for (int axis = 0; axis < geometry.rank; ++axis)
    sizes.push_back((extent(x, axis + 2) - 1) * geometry.strides[axis] +
                    (geometry.get_dilated_size(axis) - geometry.pads[axis] -
                     geometry.pads[axis + geometry.rank]));
  const bool counts_in_output_shape = node.has(2) && node[1].kind() == VariableKind::op_output;
  if (counts_in_output_shape) sizes = to_extents(node.setting(2));
  Variable image =
      reshaped(scatter_update(make_filled(x, {element_count(sizes)}, 0), node[1], x), sizes);
  if (!node.has(2) || counts_in_output_shape) return image;
  std::vector<Margins> margins;
  for (const Extent& size : to_extents(node.setting(2)))
    margins.push_back({0, size - extent(image, std::ssize(margins))});
  return pad_with_value(image, margins, make_scalar_like(x, 0));
}

/// The image's and the window's sizes may be fed, so the scatter indices are computed in the graph.
Variable import_col2im(ForeignNode& node) {
  const Variable columns = node[0];
  const Extents spatial_sizes = to_extents(node.setting(1));
  const Extents window = to_extents(node.setting(2));
  const int rank = static_cast<int>(spatial_sizes.size());
  if (window.size() != spatial_sizes.size())
    fail(ErrorCode::shape_mismatch, "image_shape has ", spatial_sizes.size(),
         " sizes and block_shape has ", window.size());
  const WindowGeometry geometry(node, columns, Integers(rank, 1));
  Variable flat_indices = node.graph.constant(Tensor::zeros({}, DType::i64));
  Extents sizes{extent(columns, 0), extent(columns, 1) / element_count(window)};
  for (int axis = 0; axis < rank; ++axis) {
    const Extent size = sizes.emplace_back(spatial_sizes[axis] +
                                           (geometry.pads[axis] + geometry.pads[axis + rank]));
    const Extent count =
        (size - (window[axis] - 1) * geometry.dilations[axis] - 1) / geometry.strides[axis] + 1;
    flat_indices =
        flat_indices * size.scalar(columns) +
        align_to_axis(iota(columns, window[axis]) * geometry.dilations[axis], axis, 2 * rank) +
        align_to_axis(iota(columns, count) * geometry.strides[axis], rank + axis, 2 * rank);
  }
  const Variable zero_image = make_filled(
      columns, {sizes[0], sizes[1], element_count({sizes.begin() + 2, sizes.end()})}, 0);
  Variable image = reshaped(
      scatter_add(zero_image, flat_indices,
                  reshaped(columns, concat_extents({sizes[0], sizes[1]}, extents(flat_indices))),
                  2),
      sizes);
  for (int axis = 0; axis < rank; ++axis)
    image = slice_axis(image, axis + 2, geometry.pads[axis], spatial_sizes[axis]);
  return image;
}

}  // namespace

void add_onnx_window_rules(RuleTable& table) {
  table.add("Conv", import_conv);
  table.add("ConvTranspose", import_conv_transpose);
  table.add("MaxPool", import_max_pool);
  table.add("AveragePool", [](ForeignNode& node) {
    return build_pool(node, node[0], node.flag("count_include_pad"),
                      [](const Variable& x, const PoolOptions& options) {
                        return Variables{average_pool(x, options)};
                      });
  });
  table.add("LpPool", import_lp_pool);
  table.add("MaxUnpool", import_max_unpool);
  table.add("Col2Im", import_col2im);
  const auto get_spatial_axes = [](ForeignNode& node) {
    return axis_range(2, node[0].shape().rank());
  };
  table.add("GlobalAveragePool",
            [=](ForeignNode& node) { return mean(node[0], get_spatial_axes(node), {true}); });
  table.add("GlobalMaxPool",
            [=](ForeignNode& node) { return max(node[0], get_spatial_axes(node), {true}); });
  table.add("GlobalLpPool", [=](ForeignNode& node) {
    const auto p = static_cast<double>(node.integer("p", 2));
    return pow(sum(pow(abs(node[0]), p), get_spatial_axes(node), {true}), 1 / p);
  });
}

}  // namespace gradgraph::interop
