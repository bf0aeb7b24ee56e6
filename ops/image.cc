#include "ops/image.h"

#include <numbers>

#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/kernels.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/resampling.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/sorting.h"
#include "ops/window_rules.h"

namespace gradgraph {
namespace {

/// In pixels.
double get_filter_radius(Interpolation method) {
  switch (method) {
    case Interpolation::linear: return 1;
    case Interpolation::lanczos3: return 3;
    case Interpolation::lanczos5: return 5;
    case Interpolation::gaussian: return 1.5;
    default: return 2;
  }
}

Variable sinc(const Variable& x) {
  return where(x == 0, 1, sin(std::numbers::pi * x) / (std::numbers::pi * x));
}

/// The unnormalized filter, within its radius.
Variable evaluate_filter(const Variable& distance, const ResizeOptions& options) {
  switch (options.method) {
    case Interpolation::linear: return 1 - distance;
    case Interpolation::cubic: return cubic_filter(distance, 0, options.antialias ? 0.5 : 0.75);
    case Interpolation::mitchell: return cubic_filter(distance, 1.0 / 3, 1.0 / 3);
    case Interpolation::gaussian: return exp(-2 * square(distance));
    default: return sinc(distance) * sinc(distance / get_filter_radius(options.method));
  }
}

Variable compute_nearest_indices(const Variable& x, int axis, std::int64_t size,
                                 bool align_corners) {
  const Variable input_size = extent(x, axis).scalar(x);
  const Variable doubled = 2 * iota(x, size);
  const std::int64_t interval_count = std::max<std::int64_t>(size - 1, 1);
  return align_corners ? (doubled * (input_size - 1) + interval_count) / (2 * interval_count)
                       : (doubled + 1) * input_size / (2 * size);
}

Variable resize_axis(const Variable& x, int axis, std::int64_t size, const ResizeOptions& options) {
  if (options.method == Interpolation::nearest)
    return gather(x, compute_nearest_indices(x, axis, size, options.align_corners), axis);
  const bool is_area = options.method == Interpolation::area;
  const Variable input_size = extent(x, axis).scalar(x, DType::f64);
  const Variable scale = options.align_corners
                             ? (input_size - 1) / std::max<std::int64_t>(size - 1, 1)
                             : input_size / size;
  const Variable steps = cast(iota(x, size), DType::f64);
  const Variable centres = options.align_corners ? steps * scale : (steps + 0.5) * scale - 0.5;
  const Variable filter_scale = options.antialias ? maximum(scale, 1) : ones_like(scale);
  const Variable radius =
      is_area ? 0.5 * (scale + 1) : get_filter_radius(options.method) * filter_scale;
  const auto weight = [&](const Variable& distance) {
    return is_area ? minimum(radius - distance, minimum(scale, 1))
                   : evaluate_filter(distance / filter_scale, options);
  };
  // Only plain linear and cubic interpolation repeat the edge.
  return resample_axis(
      x, axis, centres,
      {radius, weight, options.antialias || options.method > Interpolation::cubic});
}

/// Where each box is sampled along one axis: [count, size].
struct BoxSamples {
  BoxSamples(const Variable& boxes, int axis, const Variable& last, std::int64_t size) {
    const Variable fraction = size == 1 ? make_scalar_like(boxes, 0.5)
                                        : cast(iota(boxes, size), boxes.dtype()) / (size - 1);
    const auto edge = [&](int column) {
      return slice(boxes, {.axis = 1, .start = column, .stop = column + 1});
    };
    const Variable end = cast(last, boxes.dtype());
    const Variable coordinate = (edge(axis) * (1 - fraction) + edge(axis + 2) * fraction) * end;
    is_outside = logical_or(coordinate<0, coordinate> end);
    const Variable below = floor(clip(coordinate, 0, end));
    weight = coordinate - below;
    pixels = {cast(below, DType::i64), minimum(cast(below, DType::i64) + 1, last)};
  }

  Variable is_outside;
  /// The weight of the second pixel.
  Variable weight;
  Variables pixels;
};

/// Maps (boxes by descending score, overlap threshold, max_boxes) to whether each box is kept.
template <class T>
void suppress_overlaps(const KernelCall& call) {
  const std::span<const T> corners = call.input<T>(0);
  const std::span<bool> is_kept = call.output<bool>();
  const T overlap = call.input<T>(1)[0];
  const std::int64_t max_boxes = call.input<std::int64_t>(2)[0];
  struct Box {
    T top, left, bottom, right, area;
  };
  std::vector<Box> kept;
  for (std::size_t i = 0; i < is_kept.size(); ++i) {
    const auto [top, bottom] = std::minmax(corners[4 * i], corners[4 * i + 2]);
    const auto [left, right] = std::minmax(corners[4 * i + 1], corners[4 * i + 3]);
    const Box box{top, left, bottom, right, (bottom - top) * (right - left)};
    is_kept[i] =
        std::ssize(kept) < max_boxes &&
        std::ranges::none_of(
            kept,
            [&](const Box& other) {
              const T intersection =
                  std::max<T>(std::min(box.bottom, other.bottom) - std::max(box.top, other.top),
                              0) *
                  std::max<T>(std::min(box.right, other.right) - std::max(box.left, other.left), 0);
              return intersection / (box.area + other.area - intersection) > overlap;
            });
    if (is_kept[i]) kept.push_back(box);
  }
}

}  // namespace

Variable cubic_filter(const Variable& distance, double b, double c) {
  const Variable& x = distance;
  const Variable inner_piece = ((2 - 1.5 * b - c) * x + (2 * b + c - 3)) * square(x) + (1 - b / 3);
  const Variable outer_piece =
      (((-b / 6 - c) * x + (b + 5 * c)) * x - (2 * b + 8 * c)) * x + (4 * b / 3 + 4 * c);
  return where(x < 1, inner_piece, outer_piece);
}

// Each output pixel is a weighted sum of taps, whose positions and weights are [taps, pixels].
Variable resample_axis(const Variable& x, int axis, const Variable& centres, const Filter& filter) {
  const Variable taps = cast(make("iota", {cast(ceil(2 * filter.radius), DType::i64)}), DType::f64);
  const Variable tap_positions = floor(centres - filter.radius) + 1 + expand_dims(taps, 1);
  const Variable distance = abs(tap_positions - centres);
  Variable weights = where(distance < filter.radius, filter.weight(distance), 0);
  const Variable clamped = clip(tap_positions, 0, extent(x, axis).scalar(x, DType::f64) - 1);
  if (filter.excludes_outside) weights = where(clamped == tap_positions, weights, 0);
  weights = cast(weights / sum(weights, 0), x.dtype());
  return sum(multiply_or_zero(align_to_axis(weights, axis, x.shape().rank()),
                              gather(x, cast(clamped, DType::i64), axis)),
             axis);
}

void register_image_ops(OpRegistry& registry) {
  registry.add({
      .name = "suppress_overlaps",
      .min_inputs = 3,
      .infer =
          [](const Node& node) {
            common_dtype(node, Accepts::floats, 0, 2);
            std::vector<Dim> dims = node.shape(0).dims();
            merge(node.shape(0)[-1], 4, "the columns of the boxes and 4");
            dims.pop_back();
            const Dim count = Shape(dims)[-1];
            dims.pop_back();
            require_shape(node, 1, dims, "the overlap");
            require_shape(node, 2, dims, "max_boxes");
            dims.push_back(count);
            return TensorTypes{{DType::boolean, dims}};
          },
      .kernel = for_floats([]<class T>(const KernelCall& call, T) { suppress_overlaps<T>(call); }),
      .batch_rank = make_batch_rank_rule(2),
      .growth = 2,
  });
}

Variable resize(const Input& x, const PerAxis& sizes, const ResizeOptions& options) {
  const Integers output_sizes = for_each_axis(sizes.values, spatial_rank(x.shape()), 1, "size");
  if (options.method != Interpolation::nearest && !is_floating(x.dtype()))
    fail(ErrorCode::dtype_mismatch, "resize interpolates floating-point values, not ", x);
  // The last axis is the slowest to gather along, so it is resized while the image is smaller.
  const int first = first_spatial_axis(options.layout);
  Integers axes = axis_range(first, first + static_cast<int>(output_sizes.size()));
  if (x.shape()[first].size() < output_sizes[0]) std::ranges::reverse(axes);
  Variable result = x;
  for (const std::int64_t axis : axes)
    result = resize_axis(result, static_cast<int>(axis), output_sizes[axis - first], options);
  return result;
}

Variable crop_and_resize(const Input& images, const Input& boxes, const Input& examples,
                         const PerAxis& sizes, const CropOptions& options) {
  if (images.shape().rank() != 4)
    fail(ErrorCode::shape_mismatch, "crop_and_resize: ", images, " must have two spatial axes");
  const Integers output_sizes = for_each_axis(sizes.values, 2, 1, "size");
  const bool is_channels_last = options.layout == Layout::channels_last;
  const Variable pixels = is_channels_last ? Variable(images) : move_axis(images, 1, -1);
  const Variable corners = reshaped(boxes, {extent(examples, 0), 4});
  const Variable height = extent(pixels, 1).scalar(pixels);
  const Variable width = extent(pixels, 2).scalar(pixels);
  const BoxSamples rows(corners, 0, height - 1, output_sizes[0]);
  const BoxSamples columns(corners, 1, width - 1, output_sizes[1]);
  const Variable top =
      expand_dims(make("wrap_indices", {examples, get_axis_size(pixels, 0)}), 1) * height;
  const Variable list = reshaped(pixels, {element_count(extents(pixels, 0, 3)), extent(pixels, 3)});
  const auto interpolate = [](const Variable& a, const Variable& b, const Variable& weight) {
    return a + multiply_or_zero(weight, b - a);
  };
  const auto sample_row = [&](const Variable& row) {
    const auto read_pixel = [&](const Variable& column) {
      return gather(list, expand_dims((top + row) * width, 2) + expand_dims(column, 1));
    };
    return interpolate(read_pixel(columns.pixels[0]), read_pixel(columns.pixels[1]),
                       expand_dims(columns.weight, {1, 3}));
  };
  const Variable is_outside =
      logical_or(expand_dims(rows.is_outside, {2, 3}), expand_dims(columns.is_outside, {1, 3}));
  const Variable crops = where(is_outside, options.outside,
                               interpolate(sample_row(rows.pixels[0]), sample_row(rows.pixels[1]),
                                           expand_dims(rows.weight, {2, 3})));
  return is_channels_last ? crops : move_axis(crops, -1, 1);
}

Variable non_max_suppression(const Input& boxes, const Input& scores,
                             const SuppressionOptions& options) {
  const Variable is_candidate = reshaped(scores, {extent(boxes, 0)}) > options.least_score;
  const Variable order = argsort(
      where(is_candidate, scores, -std::numeric_limits<double>::infinity()), {.descending = true});
  const Variable is_kept =
      make("suppress_overlaps", {gather(boxes, order), make_scalar_like(boxes, options.overlap),
                                 boxes.graph().constant(Tensor::scalar(options.max_boxes))});
  return compress(order, logical_and(is_kept, gather(is_candidate, order)));
}

}  // namespace gradgraph
