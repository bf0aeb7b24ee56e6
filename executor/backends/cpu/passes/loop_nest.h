// Loop nests: groups of instructions that become one kernel of generated machine code. Their long
// axes become loops, and their short axes are unrolled, so that slices, concatenations, pads and
// small matmuls along those are resolved when the plan is made.
#pragma once

#include "executor/ir/primitive.h"

namespace gradgraph::engine {

/// Its body runs once, on the full operands. Attributes: a packed `LoopNestLayout`.
extern const Primitive loop_nest;
/// A scan whose body is unrolled to scalars.
extern const Primitive scalar_scan;

/// Whether it is one of those two. Like a tile loop's, their bodies are final.
bool is_generated(const Instruction& instruction);

inline constexpr std::int64_t unrolled_axis = -1;

struct LoopNestLayout {
  static LoopNestLayout unpack(const Sizes& attributes);
  Sizes pack() const;

  /// Of the loops, outermost first. The last one is vectorized.
  Sizes extents;
  /// For each output of the body and each pad or concatenation in it: the loop of each axis, or
  /// `unrolled_axis`. An axis of size 1 that has a loop is reduced.
  std::vector<std::pair<ValueId, Sizes>> loop_axes;
};

/// The indices along `axis` of the output at which the input of a pad or a concatenation changes.
Sizes get_boundaries(const Program& program, const Instruction& instruction, int axis);

/// Forms the loop nests and scalar scans that are estimated to be faster than separate kernels. It
/// does not descend into bodies.
void fuse_loop_nests(Program& program, bool is_loop_body);

}  // namespace gradgraph::engine
