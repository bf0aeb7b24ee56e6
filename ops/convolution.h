// Convolution over one, two or three spatial axes.
#pragma once

#include "../graph/operand.h"
#include "window.h"

namespace gradgraph {

struct ConvOptions {
  PerAxis stride = 1;
  Padding padding = 0;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  Layout layout = Layout::channels_first;
};

/// Cross-correlation, as in other frameworks, of floats padded with zeros. In either layout the
/// weights are [output channels, input channels / groups, window...].
Variable conv(const Input& x, const Input& weights, const ConvOptions& options = {});
/// Also adds one bias to each output channel.
Variable conv(const Input& x, const Input& weights, const Input& bias,
              const ConvOptions& options = {});

/// Adds `bias`, of shape [channels], to each pixel of each example.
Variable bias_add(const Input& x, const Input& bias, Layout layout = Layout::channels_first);

/// Convolves each channel separately. The weights are [channels * multiplier, 1, window...], and
/// give the groups.
Variable depthwise_conv(const Input& x, const Input& weights, ConvOptions options = {});
/// `depthwise_conv`, and then `conv` with `point_weights`, whose window is 1.
Variable separable_conv(const Input& x, const Input& depth_weights, const Input& point_weights,
                        const ConvOptions& options = {});

struct ConvTransposeOptions {
  PerAxis stride = 1;
  /// What is cropped from the result. `Padding::same()` leaves the input's size times the stride.
  Padding padding = 0;
  /// Added to the end of each axis, to choose among the sizes that a strided `conv` maps to one
  /// input size.
  PerAxis output_padding = 0;
  PerAxis dilation = 1;
  std::int64_t groups = 1;
  Layout layout = Layout::channels_first;
};

/// The gradient of `conv` for its input, also called deconvolution. The weights are
/// [input channels, output channels / groups, window...].
Variable conv_transpose(const Input& x, const Input& weights,
                        const ConvTransposeOptions& options = {});
/// Also adds one bias to each output channel.
Variable conv_transpose(const Input& x, const Input& weights, const Input& bias,
                        const ConvTransposeOptions& options = {});

}  // namespace gradgraph
