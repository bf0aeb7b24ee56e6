// Resize and Upsample.
//
// Sizes and coordinates are computed in f32 and in ONNX Runtime's order of operations, since a
// difference in the last bit can change an output size or select another pixel.

#include "interop/onnx/rules.h"
#include "ops/resampling.h"

namespace gradgraph::interop {
namespace {

class Resizer {
 public:
  /// Before opset 11 there is one coordinate transformation and no `roi` input.
  Resizer(ForeignNode& node, bool is_from_pytorch)
      : node_(node),
        is_from_pytorch_(is_from_pytorch),
        is_legacy_(node.version < 11),
        mode_(node.choice("mode", {"nearest", "linear", "cubic", "bilinear"})),
        transformation_(is_legacy_
                            ? "asymmetric"
                            : node.choice("coordinate_transformation_mode",
                                          {"half_pixel", "half_pixel_symmetric",
                                           "pytorch_half_pixel", "align_corners", "asymmetric",
                                           "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(node.choice("nearest_mode",
                              {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        aspect_(node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
        cubic_a_(node.real("cubic_coeff_a", -0.75)),
        extrapolation_value_(node.real("extrapolation_value", 0)),
        antialias_(node.flag("antialias")),
        excludes_outside_(node.flag("exclude_outside")),
        axes_(node.integers("axes", axis_range(0, node[0].shape().rank()))) {}

  Variable run() {
    const Variable x = node_[0];
    const Variable input_sizes =
        cast(gather(shape_of(x), make_list_constant(x, axes_)), DType::f64);
    const Variable given_scales = get_scales();
    require_one_per_axis((given_scales.defined() ? given_scales : node_.setting(3)).shape());
    const bool has_exact_sizes = !given_scales.defined() && aspect_ == "stretch";
    Variable factors = round_to_f32(
        given_scales.defined() ? given_scales : cast(node_.setting(3), DType::f64) / input_sizes);
    if (!given_scales.defined() && aspect_ != "stretch")
      factors = broadcast_like(aspect_ == "not_larger" ? min(factors) : max(factors), input_sizes);
    const Variable widths =
        has_exact_sizes ? cast(node_.setting(3), DType::f64) : round_to_f32(factors * input_sizes);
    const Extents sizes = to_extents(
        has_exact_sizes ? node_.setting(3)
                        : cast(floor(widths + (given_scales.defined() ? 0 : 0.5)), DType::i64));
    require_one_per_axis(Shape{sizes.size()});
    Variable result = mode_ == "nearest" || is_floating(x.dtype()) ? x : cast(x, DType::f32);
    for (std::int64_t i = std::ssize(axes_) - 1; i >= 0; --i) {
      if (is_unchanged(i, given_scales)) continue;
      const Variable scale = select(factors, 0, i);
      const Variable input_size = select(input_sizes, 0, i);
      const Variable indices = cast(iota(x, sizes[i]), DType::f64);
      const Variable aligned_size = is_from_pytorch_ || !given_scales.defined()
                                        ? sizes[i].scalar(x, DType::f64)
                                        : select(widths, 0, i);
      Variable coordinates = compute_coordinates(i, indices, scale, input_size, aligned_size);
      // Upsample does not define a scale below 1, which PyTorch writes for its own interpolation.
      if (is_from_pytorch_ && node_.op == "Upsample" && mode_ != "nearest")
        coordinates = where(any(factors < 1), (indices + 0.5) / scale - 0.5, coordinates);
      // ONNX Runtime and PyTorch copy the input if the scales leave its shape unchanged.
      if (transformation_ != "tf_crop_and_resize")
        coordinates = where(all(cast(make_size_list(x, sizes), DType::f64) == input_sizes), indices,
                            coordinates);
      result = sample_axis(result, normalize_axis(axes_[i], x.shape().rank()), coordinates, scale);
      if (transformation_ != "tf_crop_and_resize") continue;
      const Variable is_outside = align_to_axis(
          logical_or(coordinates < 0, input_size - 1 < coordinates), axes_[i], x.shape().rank());
      is_outside_ = is_outside_.defined() ? logical_or(is_outside_, is_outside) : is_outside;
    }
    if (is_outside_.defined()) result = where(is_outside_, extrapolation_value_, result);
    // ONNX Runtime truncates linearly interpolated integers.
    const bool is_rounded = result.dtype() != x.dtype() && (antialias_ || mode_ == "cubic");
    return cast(is_rounded ? round(result) : result, x.dtype());
  }

 private:
  void require_one_per_axis(const Shape& list) const {
    if (!compatible(list, {axes_.size()}))
      fail(ErrorCode::shape_mismatch, "it needs a scale or a size for each of ", axes_.size(),
           " axes");
  }

  /// Undefined if sizes are given instead.
  Variable get_scales() const {
    if (const auto values = node_.find<std::vector<double>>("scales"))
      return node_.graph.constant(Tensor::from(*values));
    const std::size_t input = is_legacy_ ? 1 : 2;
    return node_.has(input) && node_.setting(input).shape() != Shape{0} ? node_.setting(input)
                                                                        : Variable();
  }

  bool is_unchanged(std::int64_t i, const Variable& scales) const {
    if (transformation_.starts_with("tf_") || aspect_ != "stretch") return false;
    if (scales.defined())
      return scales.kind() == VariableKind::constant &&
             scales.value().to_vector<double>().at(i) == 1;
    const Shape requested = infer_static_shape({.function = nullptr,
                                                .inputs = {node_.setting(3)},
                                                .outputs = {},
                                                .attributes = {},
                                                .location = {}},
                                               0);
    return requested.has_rank() && always_equal({requested[i]}, {node_[0].shape()[axes_[i]]});
  }

  /// The input coordinate of each output pixel. `aligned_size` is the output size by which corners
  /// are aligned.
  Variable compute_coordinates(std::int64_t i, const Variable& output_indices,
                               const Variable& scale, const Variable& input_size,
                               const Variable& aligned_size) const {
    const auto f32 = round_to_f32;
    const Variable size = cast(axis_size(output_indices, 0), DType::f64);
    const Variable last = input_size - 1;
    if (transformation_ == "asymmetric") return f32(output_indices / scale);
    if (transformation_ == "align_corners")
      return where(aligned_size == 1, 0, f32(f32(output_indices * last) / (aligned_size - 1)));
    if (transformation_ == "tf_crop_and_resize") {
      const Variable region = cast(node_.setting(1), DType::f64);
      const Variable start = select(region, 0, i);
      const Variable stop = select(region, 0, i + std::ssize(axes_));
      const Variable offsets = f32(f32(output_indices * f32(stop - start)) * last);
      return f32(where(size > 1, f32(start * last) + f32(offsets / (size - 1)),
                       0.5 * f32(start + stop) * last));
    }
    const Variable centers = (output_indices + 0.5) / scale;
    if (transformation_ == "tf_half_pixel_for_nn") return f32(centers);
    if (transformation_ == "half_pixel_symmetric") {
      const Variable adjustment = f32(size / f32(scale * input_size));
      return f32(f32(0.5 * input_size * f32(1 - adjustment)) + centers - 0.5);
    }
    const Variable half_pixel = f32(f32(centers) - 0.5);
    return transformation_ == "half_pixel" ? half_pixel : where(size > 1, half_pixel, 0);
  }

  Variable round_coordinates(const Variable& coordinates, const Variable& scale) const {
    if (is_legacy_) return where(scale < 1, ceil(coordinates), floor(coordinates));
    if (rounding_ == "floor") return floor(coordinates);
    if (rounding_ == "ceil") return ceil(coordinates);
    return rounding_ == "round_prefer_ceil" ? floor(coordinates + 0.5) : ceil(coordinates - 0.5);
  }

  Variable sample_axis(const Variable& x, int axis, const Variable& coordinates,
                       const Variable& scale) const {
    if (mode_ == "nearest") {
      const Variable nearest = round_coordinates(coordinates, scale);
      return gather(x, clip(cast(nearest, DType::i64), 0, axis_size(x, axis) - 1), axis);
    }
    const Variable stretch = antialias_ ? maximum(1 / scale, 1) : make_scalar_like(scale, 1);
    const bool is_cubic = mode_ == "cubic";
    const auto weight = [&](const Variable& distance) {
      return is_cubic ? cubic_filter(distance / stretch, 0, -cubic_a_) : 1 - distance / stretch;
    };
    return resample_axis(x, axis, coordinates,
                         {stretch * (is_cubic ? 2 : 1), weight, excludes_outside_});
  }

  ForeignNode& node_;
  bool is_from_pytorch_;
  bool is_legacy_;
  std::string mode_;
  std::string transformation_;
  std::string rounding_;
  std::string aspect_;
  double cubic_a_;
  double extrapolation_value_;
  bool antialias_;
  bool excludes_outside_;
  Integers axes_;
  Variable is_outside_;
};

}  // namespace

void add_onnx_resize_rules(RuleTable& table, bool is_from_pytorch) {
  table.add("Resize Upsample",
            [=](ForeignNode& node) { return Resizer(node, is_from_pytorch).run(); });
}

}  // namespace gradgraph::interop
