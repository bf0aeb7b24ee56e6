// The primitives that copy into views of their output.

#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"

namespace gradgraph::engine {

void lower_concat(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const auto axis = static_cast<int>(bufferized.instruction.attributes[0]);
  std::int64_t start = 0;
  for (const View& part : bufferized.inputs) {
    add_copy(builder, part, bufferized.outputs[0].sliced(axis, start, part.shape[axis]));
    start += part.shape[axis];
  }
}

void lower_pad_with_zeros(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View& part = bufferized.inputs[0];
  add_fill(builder, Tensor::zeros({}, part.dtype), bufferized.outputs[0]);
  add_copy(builder, part, apply_slice(bufferized.instruction, bufferized.outputs[0], part.shape));
}

}  // namespace gradgraph::engine
