// Scans, while loops and conditionals.

#include "executor/backends/cuda/lowering/lowering.h"

namespace gradgraph::engine::cuda {

void lower_control_flow(Lowering& lowering, const Instruction& instruction) {
  const Loop& loop = *instruction.loop;
  Resources& resources = lowering.get_context().resources;
  ControlFlow flow{instruction.primitive->opcode, resources.loop_count++, loop.count, loop.reverse};
  const auto get_element = [&](const View& view, int axis) {
    if (axis == unsplit_axis) return view;
    const std::int64_t stride = view.strides[axis] * size_of(view.dtype);
    View element = view.selected(axis, 0);
    element.buffer = resources.add_buffer({.kind = BufferKind::loop_slice,
                                           .index = view.buffer,
                                           .loop = flow.id,
                                           .iteration_count = loop.count,
                                           .iteration_stride = stride});
    return element;
  };
  // A carry lives in its output, which each iteration reads and overwrites.
  std::vector<View> outputs;
  for (std::size_t i = 0; i < instruction.outputs.size(); ++i) {
    const Value& value = lowering[instruction.outputs[i]];
    const View output = i < loop.carries
                            ? lowering.materialize(lowering.get_formula(instruction.inputs[i]))
                            : lowering.allocate(value.dtype, value.shape);
    lowering.define(instruction.outputs[i], output);
    outputs.push_back(get_element(output, loop.output_axes[i]));
  }
  if (loop.count == 0) return;
  std::vector<View> inputs;
  for (std::size_t i = 0; i < instruction.inputs.size(); ++i)
    inputs.push_back(i < loop.carries ? outputs[i]
                                      : get_element(lowering.get_view(instruction.inputs[i]),
                                                    loop.input_axes[i]));
  if (flow.opcode != Opcode::scan) flow.condition = inputs[0];
  if (flow.opcode == Opcode::while_loop)
    flow.record = lowering.add_check_record(
        {ErrorCode::cancelled, "the run was cancelled; it changed nothing"});
  for (const Program& body : loop.bodies)
    flow.bodies.push_back(Lowering::lower(lowering.get_context(), body, inputs, outputs));
  lowering.add_step(std::move(flow));
}

}  // namespace gradgraph::engine::cuda
