// The index arithmetic of ops, which their shape rules and the executor share. Not installed.
#pragma once

#include "graph/node.h"

namespace gradgraph {

/// The value of a static input that is known to be a constant.
inline Integers get_static_integers(const Node& node, std::size_t input) {
  return node.integers(input).value_or(Integers());
}

/// For each axis, whether a reduction node combines it.
std::vector<bool> get_reduced_axes(const Node& node, int rank);

/// For each axis of a transpose node's result, the input's axis.
Integers get_permutation(const Node& node);

/// Indices start, start + step, ... along one axis.
struct AxisRange {
  std::int64_t start = 0;
  std::int64_t step = 1;
  Dim count;
};

/// One for each axis of `unsliced`, from the node's last four inputs: starts, stops, axes and
/// steps.
std::vector<AxisRange> get_slice_ranges(const Node& node, const Shape& unsliced);

/// What an attention node multiplies its scores by.
double get_attention_scale(const Node& node);
/// Whether the last input of an attention node is its `key_length`.
bool has_key_length(const Node& node);

/// How a window moves along one spatial axis. `input` and `output` are -1 if not yet known.
struct WindowAxis {
  std::int64_t input = 1;
  std::int64_t output = 1;
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t pad_before = 0;
  std::int64_t pad_after = 0;

  /// May lie in the padding.
  std::int64_t input_index(std::int64_t output_index, std::int64_t tap) const {
    return output_index * stride + tap * dilation - pad_before;
  }
  friend bool operator==(const WindowAxis&, const WindowAxis&) = default;
};

inline constexpr int max_spatial_rank = 3;

/// The window of a convolution or pooling node over `image`. `sizes` has one entry per spatial
/// axis.
std::vector<WindowAxis> get_window_axes(const Node& node, const Shape& image,
                                        const Integers& sizes);

}  // namespace gradgraph
