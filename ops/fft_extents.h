// The parts of the Fourier transforms that take lengths known only in a run. Not installed.
#pragma once

#include "ops/extent.h"

namespace gradgraph {

/// x truncated, or padded with zeros at the end, to `length` along `axis`.
Variable resize_axis(const Variable& x, std::int64_t axis, const Extent& length);

/// `irfft` of [..., m, 2] to [..., length], without the division by `length`.
Variable compute_unnormalized_irfft(const Variable& spectrum, const Extent& length);

/// The complete frames of the last axis: [..., samples] to [..., frames, frame_length].
Variable extract_frames(const Variable& signal, const Extent& frame_length,
                        const Extent& hop_length);

}  // namespace gradgraph
