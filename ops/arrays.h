// Rearranging, repeating and padding values.
#pragma once

#include "../graph/operand.h"
#include "subscript.h"

namespace gradgraph {

/// A transpose of these two axes alone. x's rank must be known.
Variable swap_axes(const Input& x, std::int64_t first, std::int64_t second);
/// Moves axis `from` to position `to`.
Variable move_axis(const Input& x, std::int64_t from, std::int64_t to);
/// The parts at each index of an axis, whose size must be known.
Variables unstack(const Input& x, std::int64_t axis = 0);

/// Reverses these axes.
Variable flip(const Input& x, const Integers& axes);
/// For each index of `batch_axis`, reverses the first `lengths[i]` elements of `time_axis`.
Variable reverse_sequence(const Input& x, const Input& lengths, std::int64_t time_axis = 1,
                          std::int64_t batch_axis = 0);
/// Shifts the elements of `axis` cyclically by `shift`.
Variable roll(const Input& x, std::int64_t shift, std::int64_t axis);

/// Concatenated copies of x: [a, b] twice is [a, b, a, b]. The counts apply to the last axes.
Variable tile(const Input& x, const Integers& counts);
/// Each element `count` times along an axis: [a, b] twice is [a, a, b, b].
Variable repeat(const Input& x, std::int64_t count, std::int64_t axis);

/// The comments show the two elements padded before [a, b, c].
enum class PadMode : std::uint8_t {
  constant,
  reflect,    ///< c, b
  symmetric,  ///< b, a
  edge,       ///< a, a
  wrap,       ///< b, c
};
struct PadWidth {
  std::int64_t before = 0;
  std::int64_t after = 0;
};
struct PadOptions {
  PadMode mode = PadMode::constant;
  double value = 0;
};
/// The widths apply to the last axes, and cannot be negative. They may exceed the axis's size.
Variable pad(const Input& x, const std::vector<PadWidth>& widths, PadOptions options = {});

}  // namespace gradgraph
