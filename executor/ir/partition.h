// Rebuilding instructions for one part of a split: a tile, a chunk of a scan, or a rank's examples.
#pragma once

#include <absl/functional/function_ref.h>

#include "executor/ir/primitive.h"

namespace gradgraph::engine {

/// Each split axis consists of `unit_count` equal units, of which the part has `size`.
struct Partition {
  std::int64_t unit_count;
  std::int64_t size;
};

/// An unsplit value keeps its shape.
Sizes get_partition_shape(Sizes shape, int axis, Partition partition);

/// The attributes of a slice that begins at the unit `first_unit`.
Sizes make_slice_attributes(const Sizes& shape, int axis, std::int64_t unit_count,
                            std::int64_t first_unit);

/// Returns the value that holds the part of `id` along `axis`.
using PartMapper = absl::FunctionRef<ValueId(ValueId id, int axis)>;

/// The instruction for one part. The inputs are mapped in order, and then the outputs.
Instruction partition_instruction(Instruction instruction, const Split& split, Partition partition,
                                  PartMapper map_input, PartMapper map_output);

}  // namespace gradgraph::engine
