// Resampling images, and non-maximum suppression of boxes.
#pragma once

#include <limits>

#include "../graph/operand.h"
#include "window.h"

namespace gradgraph {

enum class Interpolation : std::uint8_t {
  nearest,
  linear,
  cubic,  ///< Keys's, with a = -0.75, or -0.5 with antialiasing, as in PyTorch.
  area,   ///< The mean over the area that each output pixel covers.
  lanczos3,
  lanczos5,
  gaussian,  ///< With a deviation of half a pixel.
  mitchell,
};

struct ResizeOptions {
  Interpolation method = Interpolation::linear;
  /// Aligns the centres of the corner pixels. By default the images' edges are aligned.
  bool align_corners = false;
  /// Widens the filter when downsampling, so that every input pixel contributes.
  bool antialias = false;
  Layout layout = Layout::channels_first;
};
/// Resamples one, two or three spatial axes to these sizes. It takes floats, or any dtype with
/// `nearest`.
Variable resize(const Input& x, const PerAxis& sizes, const ResizeOptions& options = {});

struct CropOptions {
  /// The value of a sample outside the image.
  double outside = 0;
  Layout layout = Layout::channels_first;
};
/// Samples each box bilinearly, from its corners inward. `boxes` is [count, 4]: top, left, bottom
/// and right, where 0 and 1 are the centres of the outer pixels. `examples` holds each box's image
/// index.
Variable crop_and_resize(const Input& images, const Input& boxes, const Input& examples,
                         const PerAxis& sizes, const CropOptions& options = {});

struct SuppressionOptions {
  std::int64_t max_boxes = std::numeric_limits<std::int64_t>::max();
  /// A box is suppressed if its intersection over union with a kept, higher-scoring box exceeds
  /// this.
  double overlap = 0.5;
  /// Boxes whose score is not above this are discarded.
  double least_score = -std::numeric_limits<double>::infinity();
};
/// The indices of the kept boxes, by descending score. Each row of `boxes` is two opposite corners.
/// Each distinct result size compiles a new plan.
Variable non_max_suppression(const Input& boxes, const Input& scores,
                             const SuppressionOptions& options = {});

}  // namespace gradgraph
