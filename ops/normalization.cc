#include "ops/normalization.h"

#include <cmath>
#include <numeric>

#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/batch_norm_parts.h"
#include "ops/extent.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/square_scaling.h"
#include "ops/state.h"

namespace gradgraph {
namespace {

constexpr ReduceOptions keep_dims{.keep_dims = true};

double validate_epsilon(double epsilon) {
  if (epsilon >= 0) return epsilon;
  fail(ErrorCode::invalid_argument, "a norm's epsilon must be at least 0, not ", epsilon);
}

/// Dividing by an infinite variance would silently turn every element into 0.
Variable replace_overflow_with_nan(const Variable& variance) {
  return where(variance == std::numeric_limits<double>::infinity(), std::nan(""), variance);
}

Variable compute_mean_square(const Variable& x, const Axes& axes) {
  return replace_overflow_with_nan(mean(square(x), axes, keep_dims));
}

/// A layer norm's forward values. The gradient builds them again, and the executor merges the two.
struct LayerNorm {
  explicit LayerNorm(const Node& node) : axes(node.shape(1).rank()) {
    std::iota(axes.begin(), axes.end(), -std::ssize(axes));
    const Variable centered = node.inputs[0] - mean(node.inputs[0], axes, keep_dims);
    inverse_deviation =
        rsqrt(compute_mean_square(centered, axes) + node.attribute<double>("epsilon"));
    normalized = centered * inverse_deviation;
  }

  Integers axes;
  Variable inverse_deviation;
  Variable normalized;
};

TensorTypes infer_layer_norm(const Node& node) {
  if (node.shape(0).has_rank()) {
    const std::vector<Dim>& dims = node.shape(0).dims();
    const Shape last = std::vector<Dim>(
        dims.end() - std::min(node.shape(1).rank(), node.shape(0).rank()), dims.end());
    require_shape(node, 1, last, "the scale");
    require_shape(node, 2, last, "the offset");
  }
  return {{common_dtype(node, Accepts::floats), node.shape(0)}};
}

Variables layer_norm_gradients(const DiffContext& context) {
  const LayerNorm norm(context);
  const Variable scaled = context.upstream() * context.inputs[1];
  const Variable along_output = mean(scaled * norm.normalized, norm.axes, keep_dims);
  const Variable projected =
      scaled - norm.normalized * along_output - mean(scaled, norm.axes, keep_dims);
  return {projected * norm.inverse_deviation, context.upstream() * norm.normalized,
          context.upstream()};
}

int channel_axis(const Node& node) {
  return node.attribute<bool>("channels_last") ? node.shape(0).rank() - 1 : 1;
}

Integers get_normalized_axes(const Node& node) {
  Integers axes = axis_range(0, node.shape(0).rank());
  std::erase(axes, channel_axis(node));
  return axes;
}

/// A batch norm's forward values. Those per channel have shape [channels].
struct BatchNorm {
  explicit BatchNorm(const Node& node)
      : has_running(node.inputs.size() > 3), axes(get_normalized_axes(node)) {
    const Variable& x = node.inputs[0];
    // Each example's moments are computed while it is in cache, and then combined.
    const Integers spatial(axes.begin() + 1, axes.end());
    const Variable example_mean = mean(x, spatial);
    batch_mean = mean(example_mean, 0);
    Variable squared_deviation = square(example_mean - batch_mean);
    if (!spatial.empty())
      squared_deviation += mean(square(x - expand_dims(example_mean, spatial)), spatial);
    batch_variance = replace_overflow_with_nan(mean(squared_deviation, 0));

    centered = x - per_element(has_running ? if_training(batch_mean, node.inputs[3]) : batch_mean);
    const Variable variance =
        has_running ? if_training(batch_variance, node.inputs[4]) : batch_variance;
    inverse_deviation = rsqrt(variance + node.attribute<double>("epsilon"));
    gain = node.inputs[1] * inverse_deviation;
    count = reduced_count(x, axes);
  }

  Variable per_element(const Variable& per_channel) const { return expand_dims(per_channel, axes); }
  Variable get_unbiased_variance() const {
    return scaled(batch_variance, count / maximum(count - 1, 1));
  }
  /// `x` times a factor that the input's dtype may be too narrow to compute.
  static Variable scaled(const Variable& x, const Variable& factor) {
    return cast(cast(x, factor.dtype()) * factor, x.dtype());
  }

  bool has_running;
  Integers axes;
  Variable batch_mean;
  Variable batch_variance;
  Variable centered;
  Variable inverse_deviation;
  Variable gain;
  Variable count;
};

TensorTypes infer_batch_norm(const Node& node) {
  if (node.inputs.size() == 4)
    fail(ErrorCode::invalid_argument, "it takes both running statistics or neither");
  if (node.shape(0).rank() < 2)
    fail(ErrorCode::shape_mismatch, "the input needs a batch axis and a channel axis");
  for (std::size_t i = 1; i < node.inputs.size(); ++i)
    require_shape(node, i, {node.shape(0)[channel_axis(node)]}, "each per-channel input");
  return {{common_dtype(node, Accepts::floats), node.shape(0)}};
}

Variables decompose_batch_norm(const Node& node) {
  const BatchNorm norm(node);
  const Variable result =
      norm.centered * norm.per_element(norm.gain) + norm.per_element(node.inputs[2]);
  if (!norm.has_running) return {result};
  const auto rate = node.attribute<double>("update_rate");
  Variables effects{track_average(node.inputs[3], norm.batch_mean, rate),
                    track_average(node.inputs[4], norm.get_unbiased_variance(), rate)};
  if (may_have_one_value_per_channel(node)) effects.push_back(check_value_count(node));
  return {with_effects(result, effects)};
}

Variables batch_norm_gradients(const DiffContext& context) {
  const BatchNorm norm(context);
  const Variable& upstream = context.upstream();
  const Variable offset_gradient = sum(upstream, norm.axes);
  const Variable scale_gradient = sum(upstream * norm.centered, norm.axes) * norm.inverse_deviation;
  const Variable slope = scale_gradient * norm.inverse_deviation;

  // The statistics depend on x only in runs that take them from the batch.
  const auto through_batch = [&](const Variable& total) {
    const Variable coefficient = BatchNorm::scaled(total, -1 / norm.count);
    return norm.per_element(norm.has_running ? if_training(coefficient, 0) : coefficient);
  };
  const Variable through_statistics =
      norm.centered * through_batch(slope) + through_batch(offset_gradient);
  Variables gradients{(through_statistics + upstream) * norm.per_element(norm.gain), scale_gradient,
                      offset_gradient};
  if (norm.has_running && (context.wanted[3] || context.wanted[4])) {
    gradients.insert(gradients.end(), {if_training(0, -offset_gradient * norm.gain),
                                       if_training(0, -0.5 * slope * norm.gain)});
  }
  return gradients;
}

/// Folds the statistics into one factor for each example and channel, to minimize per-pixel work.
Variable grouped_norm(const Variable& x, const Extent& groups, const Variable& scale,
                      const Variable& offset, GroupNormOptions options) {
  const bool is_last = options.layout == Layout::channels_last;
  const int rank = x.shape().rank();
  const Extent channels = extent(x, is_last ? -1 : 1);
  if (groups.known().value_or(1) < 1 ||
      channels.known().value_or(0) % groups.known().value_or(1) != 0)
    fail(ErrorCode::shape_mismatch, "the channels of ", x, " do not divide into ",
         groups.known().value_or(1), " groups");
  const Extent pixels = element_count(is_last ? extents(x, 1, rank - 1) : extents(x, 2));
  const Extents per_channel =
      is_last ? Extents{1, groups, channels / groups} : Extents{groups, channels / groups, 1};
  Extents sizes = concat_extents({extent(x, 0)}, per_channel);
  sizes[is_last ? 1 : 3] = pixels;
  const Integers axes{is_last ? 1 : 2, 3};
  const Variable grouped = reshaped(x, sizes);
  const Variable centered = grouped - mean(grouped, axes, keep_dims);
  const Variable gain =
      rsqrt(compute_mean_square(centered, axes) + validate_epsilon(options.epsilon)) *
      reshaped(scale, per_channel);
  return reshape(centered * gain + reshaped(offset, per_channel), shape_of(x));
}

Variable scale_to_limit(const Variable& x, const Variable& size, const Operand& limit) {
  return x * where(size <= limit, 1, limit / size);
}

}  // namespace

bool may_have_one_value_per_channel(const Node& batch_norm) {
  return std::ranges::none_of(get_normalized_axes(batch_norm), [&](std::int64_t axis) {
    return batch_norm.shape(0)[axis].size() > 1;
  });
}

Variable check_value_count(const Node& batch_norm) {
  const Variable count = reduced_count(batch_norm.inputs[0], get_normalized_axes(batch_norm));
  return check_finite(if_training(where(count <= 1, std::nan(""), 0), 0),
                      "training a batch norm needs more than one value per channel: use a batch "
                      "size above 1. The unbiased variance of this batch");
}

Variables compute_batch_statistics(const Node& batch_norm) {
  const BatchNorm norm(batch_norm);
  return {norm.batch_mean, norm.get_unbiased_variance()};
}

Variable normalize_with_running_statistics(const Node& batch_norm) {
  const Integers axes = get_normalized_axes(batch_norm);
  const Variables& inputs = batch_norm.inputs;
  const Variable gain = inputs[1] * rsqrt(inputs[4] + batch_norm.attribute<double>("epsilon"));
  return (inputs[0] - expand_dims(inputs[3], axes)) * expand_dims(gain, axes) +
         expand_dims(inputs[2], axes);
}

void register_normalization_ops(OpRegistry& registry) {
  registry.add({
      .name = "layer_norm",
      .min_inputs = 3,
      .attributes = {{"epsilon", 1e-5}},
      .infer = infer_layer_norm,
      .do_diff = layer_norm_gradients,
      .decompose =
          [](const Node& node) {
            return Variables{LayerNorm(node).normalized * node.inputs[1] + node.inputs[2]};
          },
  });
  registry.add({
      .name = "batch_norm",  // (x, scale, offset, [running mean, running variance])
      .min_inputs = 3,
      .max_inputs = 5,
      .attributes = {{"update_rate", 0.1}, {"epsilon", 1e-5}, {"channels_last", false}},
      .infer = infer_batch_norm,
      .do_diff = batch_norm_gradients,
      .decompose = decompose_batch_norm,
  });
}

Variable layer_norm(const Input& x, const Input& scale, const Input& offset,
                    LayerNormOptions options) {
  return make("layer_norm", {x, scale, offset}, {{"epsilon", validate_epsilon(options.epsilon)}});
}

Variable batch_norm(const Input& x, const Input& scale, const Input& offset,
                    const BatchNormOptions& options) {
  require_fraction("batch_norm: the update rate", options.update_rate);
  Variables inputs{x, scale, offset};
  for (const Variable& statistic : {options.running_mean, options.running_variance}) {
    if (!statistic.defined()) continue;
    if (statistic.kind() != VariableKind::parameter || statistic.is_trainable()) {
      fail(ErrorCode::invalid_argument, "batch_norm: the running statistic ", statistic,
           " must be made by Graph::state");
    }
    inputs.push_back(statistic);
  }
  return make("batch_norm", inputs,
              {{"update_rate", options.update_rate},
               {"epsilon", validate_epsilon(options.epsilon)},
               {"channels_last", options.layout == Layout::channels_last}});
}

Variable rms_norm(const Input& x, const Input& scale, LayerNormOptions options) {
  const int rank = scale.shape().rank();
  Extents sizes;
  for (int axis = -rank; axis < 0; ++axis) sizes.push_back(extent(x, axis));
  return x *
         rsqrt(compute_mean_square(x, axis_range(-rank, 0)) + validate_epsilon(options.epsilon)) *
         reshaped(scale, sizes);
}

Variable group_norm(const Input& x, std::int64_t groups, const Input& scale, const Input& offset,
                    GroupNormOptions options) {
  return grouped_norm(x, groups, scale, offset, options);
}

Variable instance_norm(const Input& x, const Input& scale, const Input& offset,
                       GroupNormOptions options) {
  return grouped_norm(x, extent(scale, 0), scale, offset, options);
}

Variable standardize(const Input& x, const Axes& axes) {
  const Variable centered = ScaledForSquares(x - mean(x, axes, keep_dims), axes).values;
  const Variable squared_deviation = compute_mean_square(centered, axes);
  return centered * where(squared_deviation == 0, 0, rsqrt(squared_deviation));
}

Variable local_response_norm(const Input& x, const LocalResponseOptions& options) {
  constexpr std::int64_t max_radius = 1024;
  if (options.radius < 0 || options.radius > max_radius)
    fail(ErrorCode::out_of_range, "local_response_norm: the radius must be from 0 to ", max_radius,
         ", not ", options.radius);
  const int axis = options.layout == Layout::channels_last ? x.shape().rank() - 1 : 1;
  std::vector<PadWidth> widths(x.shape().rank() - axis);
  widths.at(0) = {options.radius, options.radius};
  const Variable squares = pad(square(x), widths);
  Variables shifted;
  for (std::int64_t start = 0; start <= 2 * options.radius; ++start)
    shifted.push_back(slice_axis(squares, axis, start, extent(x, axis)));
  return x * exp(-options.beta * log(options.bias + options.alpha * add_n(shifted)));
}

Variable clip_by_norm(const Input& x, const Operand& limit, const Axes& axes) {
  return scale_to_limit(x, norm(x, axes, keep_dims), limit);
}

Variable clip_by_average_norm(const Input& x, const Operand& limit, const Axes& axes) {
  return scale_to_limit(x, BatchNorm::scaled(norm(x, axes, keep_dims), 1 / reduced_count(x, axes)),
                        limit);
}

}  // namespace gradgraph
