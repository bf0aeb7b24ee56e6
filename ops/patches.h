// Ops on the windows and blocks of images with one, two or three spatial axes.
#pragma once

#include "../graph/operand.h"
#include "window.h"

namespace gradgraph {

struct PatchOptions {
  PerAxis window = 3;
  PerAxis stride = 1;
  /// It counts as zeros.
  Padding padding = 0;
  PerAxis dilation = 1;
  Layout layout = Layout::channels_first;
};

/// Each window's elements: [batch, channels, window..., positions...], or with the channels last
/// [batch, positions..., window..., channels].
Variable im2col(const Input& x, const PatchOptions& options = {});
/// Adds each window's elements to their positions in an image of these spatial sizes.
Variable col2im(const Input& columns, const Integers& sizes, const PatchOptions& options = {});
/// `im2col` with the window's axes and the channels merged, so that it is an image again.
Variable extract_patches(const Input& x, const PatchOptions& options = {});

/// Grey-scale dilation: the largest of x + weights in each window, excluding padding. The weights
/// are [channels, window...], and give the window.
Variable morphological_dilation(const Input& x, const Input& weights, PatchOptions options = {});

/// Each element `factor` times along each spatial axis.
Variable upsample(const Input& x, const PerAxis& factor, Layout layout = Layout::channels_first);

/// Moves each block into the channels, whose order becomes (offset in the block, channel). The
/// spatial sizes must be multiples of the block's.
Variable space_to_depth(const Input& x, const PerAxis& block,
                        Layout layout = Layout::channels_first);
/// Undoes `space_to_depth`. The channels must be a multiple of the block's element count.
Variable depth_to_space(const Input& x, const PerAxis& block,
                        Layout layout = Layout::channels_first);

struct BlockOptions {
  /// Zeros that `space_to_batch` adds first, and that `batch_to_space` crops last.
  Padding padding = 0;
  Layout layout = Layout::channels_first;
};
/// Moves each block into the batch, whose order becomes (offset in the block, example).
Variable space_to_batch(const Input& x, const PerAxis& block, const BlockOptions& options = {});
/// Undoes `space_to_batch`.
Variable batch_to_space(const Input& x, const PerAxis& block, const BlockOptions& options = {});

}  // namespace gradgraph
