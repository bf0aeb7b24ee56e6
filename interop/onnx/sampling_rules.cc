// GridSample and AffineGrid.

#include "interop/onnx/rules.h"
#include "ops/resampling.h"
#include "ops/window_rules.h"

namespace gradgraph::interop {
namespace {

/// Computes a weighted sum of the pixels around each grid point.
class GridSampler {
 public:
  explicit GridSampler(ForeignNode& node)
      : x_(node[0]),
        grid_(node[1]),
        mode_(node.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"})),
        border_(node.choice("padding_mode", {"zeros", "border", "reflection"})),
        aligns_corners_(node.flag("align_corners")) {}

  Variable run() const {
    const int rank = spatial_rank(x_.shape());
    const Extents points = extents(grid_, 0, rank + 1);
    Taps taps{cast(make_filled(grid_, concat_extents(points, {1}), 0), DType::i64),
              make_filled(grid_, concat_extents(points, {1}), 1)};
    for (int axis = 0; axis < rank; ++axis) {
      // The grid lists the last axis first.
      const Taps axis_taps =
          compute_taps(axis + 2, expand_dims(select(grid_, -1, rank - 1 - axis), -1));
      const Extents sizes =
          concat_extents(points, {extent(taps.pixels, -1) * extent(axis_taps.pixels, -1)});
      taps = {reshaped(expand_dims(taps.pixels * axis_size(x_, axis + 2), -1) +
                           expand_dims(axis_taps.pixels, -2),
                       sizes),
              reshaped(expand_dims(taps.weights, -1) * expand_dims(axis_taps.weights, -2), sizes)};
    }
    const Variable pixels =
        reshaped(x_, concat_extents(extents(x_, 0, 2), {element_count(extents(x_, 2))}));
    const Variable gathered = take_along_axis(pixels, expand_dims(flatten(taps.pixels), 1));
    const Variable values =
        reshaped(gathered, concat_extents(extents(x_, 0, 2), extents(taps.pixels, 1)));
    return sum(multiply_or_zero(expand_dims(cast(taps.weights, x_.dtype()), 1), values), -1);
  }

 private:
  struct Taps {
    Variable pixels;
    Variable weights;
  };

  Variable map_into_bounds(const Variable& position, const Variable& size) const {
    if (border_ != "reflection") return clip(position, 0, size - 1);
    const double low = aligns_corners_ ? 0 : -0.5;
    const Variable span = maximum(size - 1 - 2 * low, 1);
    return clip(low + span - abs(floor_mod(position - low, 2 * span) - span), 0, size - 1);
  }

  Taps compute_taps(int axis, const Variable& coordinate) const {
    const Variable size = cast(axis_size(x_, axis), grid_.dtype());
    Variable position =
        aligns_corners_ ? (coordinate + 1) * 0.5 * (size - 1) : ((coordinate + 1) * size - 1) * 0.5;
    const bool is_cubic = mode_.ends_with("cubic");
    if (border_ != "zeros" && !is_cubic) position = map_into_bounds(position, size);
    const Variable offsets = cast(iota(x_, is_cubic ? 4 : 2), grid_.dtype()) - (is_cubic ? 1 : 0);
    const Variable pixels = mode_ == "nearest" ? round(position) : floor(position) + offsets;
    const Variable distance = where(pixels > position, pixels - position, position - pixels);
    const Variable weights = mode_ == "nearest" ? ones_like(position)
                             : is_cubic         ? cubic_filter(distance, 0, 0.75)
                                                : 1 - distance;
    const Variable bounded_pixels = map_into_bounds(pixels, size);
    return {cast(bounded_pixels, DType::i64),
            border_ == "zeros" ? where(bounded_pixels == pixels, weights, 0) : weights};
  }

  Variable x_;
  Variable grid_;
  std::string mode_;
  std::string border_;
  bool aligns_corners_;
};

/// ONNX's own function steps through the grid with a float Range, which miscounts for some sizes.
Variable import_affine_grid(ForeignNode& node) {
  const Variable theta = node[0];
  const bool aligns_corners = node.flag("align_corners");
  const Extents sizes = to_extents(node.setting(1));
  if (sizes.size() != 4 && sizes.size() != 5)
    fail(ErrorCode::shape_mismatch, "size must have 4 or 5 elements, not ", sizes.size());
  const Extents spatial_sizes(sizes.begin() + 2, sizes.end());
  const int rank = static_cast<int>(spatial_sizes.size());
  // Homogeneous coordinates, with the last axis first.
  Variables coordinates{make_filled(theta, spatial_sizes, 1)};
  for (int axis = 0; axis < rank; ++axis) {
    const Variable size = spatial_sizes[axis].scalar(theta, DType::f64);
    const Variable offsets = 2 * cast(iota(theta, spatial_sizes[axis]), DType::f64) - (size - 1);
    const Variable normalized = offsets / (aligns_corners ? maximum(size - 1, 1) : size);
    coordinates.insert(coordinates.begin(),
                       broadcast_to(align_to_axis(cast(normalized, theta.dtype()), axis, rank),
                                    make_size_list(theta, spatial_sizes)));
  }
  const Variable points =
      reshaped(stack(coordinates, -1), {element_count(spatial_sizes), rank + 1});
  return reshaped(matmul(points, matrix_transpose(theta)),
                  concat_extents(concat_extents({extent(theta, 0)}, spatial_sizes), {rank}));
}

}  // namespace

void add_onnx_sampling_rules(RuleTable& table) {
  table.add("AffineGrid", import_affine_grid);
  table.add("GridSample", [](ForeignNode& node) { return GridSampler(node).run(); });
}

}  // namespace gradgraph::interop
