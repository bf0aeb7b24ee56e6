// The arguments of ND4J's batchnorm, for it and its backward form. Not installed.
#pragma once

#include "ops/extent.h"
#include "ops/ops.h"
#include "samediff/catalog.h"

namespace gradgraph::samediff {

/// The statistics and parameters, shaped to broadcast against x.
struct BatchNormArguments {
  explicit BatchNormArguments(const Call& call) : axes(call.get_integers(2)) {
    const bool has_scale = call.get_integer(0) != 0;
    const bool has_offset = call.get_integer(1) != 0;
    const std::size_t expected_count = 3U + (has_scale ? 1 : 0) + (has_offset ? 1 : 0);
    if (call.inputs.size() != expected_count)
      fail(ErrorCode::invalid_argument, "its first two integer arguments require ", expected_count,
           " inputs, not ", call.inputs.size());
    if (axes.empty()) axes = {-1};
    const auto align = [&](const Variable& x) {
      return axes.size() > 1 ? x : align_to_axis(x, axes[0], call[0].shape().rank());
    };
    mean = align(call[1]);
    inverse_deviation = align(rsqrt(call[2] + call.get_float(0)));
    gain = has_scale ? inverse_deviation * align(call[3]) : inverse_deviation;
    if (has_offset) offset = align(call.inputs.back());
  }

  /// The axes along which the statistics vary.
  Integers axes;
  Variable mean;
  Variable inverse_deviation;
  /// `inverse_deviation` times the scale.
  Variable gain;
  /// Undefined if there is none.
  Variable offset;
};

}  // namespace gradgraph::samediff
