// Colour spaces and adjustments. The three components lie along `axis`, and run from 0 to 1.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// The hue is a fraction of a full rotation, and a grey has hue and saturation 0.
Variable rgb_to_hsv(const Input& x, std::int64_t axis = -1);
Variable hsv_to_rgb(const Input& x, std::int64_t axis = -1);
/// NTSC's and PAL's spaces, with the luma 0.299 R + 0.587 G + 0.114 B.
Variable rgb_to_yiq(const Input& x, std::int64_t axis = -1);
Variable yiq_to_rgb(const Input& x, std::int64_t axis = -1);
Variable rgb_to_yuv(const Input& x, std::int64_t axis = -1);
Variable yuv_to_rgb(const Input& x, std::int64_t axis = -1);

/// Rotates the hue of an RGB image by a fraction of a full rotation.
Variable adjust_hue(const Input& x, const Operand& hue_shift, std::int64_t axis = -1);
/// Multiplies the saturation, up to at most 1.
Variable adjust_saturation(const Input& x, const Operand& factor, std::int64_t axis = -1);
/// Multiplies each component's distance from its mean over the image. An image is the last three
/// axes, of which `axis` is one, and it may have any number of components.
Variable adjust_contrast(const Input& x, const Operand& factor, std::int64_t axis = -1);

}  // namespace gradgraph
