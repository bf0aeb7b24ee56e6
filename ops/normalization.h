// Normalization layers. Variances are taken about the mean, so a large offset costs no precision.
// A variance that overflows gives NaN.
#pragma once

#include "../graph/operand.h"
#include "axes.h"
#include "window.h"

namespace gradgraph {

struct LayerNormOptions {
  double epsilon = 1e-5;
};

/// Normalizes over the last axes of x, those that `scale` and `offset` have.
Variable layer_norm(const Input& x, const Input& scale, const Input& offset,
                    LayerNormOptions options = {});

struct BatchNormOptions {
  /// State of shape [channels]: both or neither. Training runs update them, with the unbiased
  /// variance, and inference runs use them. Without them every run uses the batch's statistics.
  /// A training run that would update them from one value per channel throws.
  Variable running_mean{};
  Variable running_variance{};
  double update_rate = 0.1;
  double epsilon = 1e-5;
  Layout layout = Layout::channels_first;
};

/// Normalizes each channel over all other axes. `scale` and `offset` have shape [channels].
Variable batch_norm(const Input& x, const Input& scale, const Input& offset,
                    const BatchNormOptions& options = {});

/// x over its root mean square on the last axes, those that `scale` has, times `scale`.
Variable rms_norm(const Input& x, const Input& scale, LayerNormOptions options = {});

struct GroupNormOptions {
  double epsilon = 1e-5;
  Layout layout = Layout::channels_first;
};
/// Normalizes each example over groups of consecutive channels and all spatial axes. `scale` and
/// `offset` have shape [channels].
Variable group_norm(const Input& x, std::int64_t groups, const Input& scale, const Input& offset,
                    GroupNormOptions options = {});
/// The same with a group for each channel.
Variable instance_norm(const Input& x, const Input& scale, const Input& offset,
                       GroupNormOptions options = {});

/// To a mean of 0 and a variance of 1 over the axes. Equal values give zeros.
Variable standardize(const Input& x, const Axes& axes = {});

struct LocalResponseOptions {
  /// The sum runs over this many channels on each side.
  std::int64_t radius = 5;
  double bias = 1;
  double alpha = 1;
  double beta = 0.5;
  Layout layout = Layout::channels_first;
};
/// x / (bias + alpha * sum(x^2))^beta.
Variable local_response_norm(const Input& x, const LocalResponseOptions& options = {});

/// Scales x down to where its Euclidean norm over the axes is at most `limit`.
Variable clip_by_norm(const Input& x, const Operand& limit, const Axes& axes = {});
/// The same for that norm over the number of elements.
Variable clip_by_average_norm(const Input& x, const Operand& limit, const Axes& axes = {});

}  // namespace gradgraph
