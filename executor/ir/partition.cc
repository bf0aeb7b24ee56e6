#include "executor/ir/partition.h"

#include "executor/ir/scan_split.h"

namespace gradgraph::engine {

Sizes get_partition_shape(Sizes shape, int axis, Partition partition) {
  if (axis != unsplit_axis) shape[axis] = shape[axis] / partition.unit_count * partition.size;
  return shape;
}

Sizes make_slice_attributes(const Sizes& shape, int axis, std::int64_t unit_count,
                            std::int64_t first_unit) {
  Sizes attributes;
  for (int i = 0; i < std::ssize(shape); ++i)
    attributes.insert(attributes.end(), {i == axis ? shape[i] / unit_count * first_unit : 0, 1});
  return attributes;
}

Instruction partition_instruction(Instruction instruction, const Split& split, Partition partition,
                                  PartMapper map_input, PartMapper map_output) {
  if (instruction.loop)
    instruction.loop = std::make_shared<const Loop>(partition_scan(instruction, split, partition));
  for (std::size_t i = 0; i < instruction.inputs.size(); ++i)
    instruction.inputs[i] = map_input(instruction.inputs[i], split.inputs[i]);
  for (std::size_t i = 0; i < instruction.outputs.size(); ++i)
    instruction.outputs[i] = map_output(instruction.outputs[i], split.outputs[i]);
  return instruction;
}

}  // namespace gradgraph::engine
