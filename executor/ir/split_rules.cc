#include "executor/ir/split_rules.h"

namespace gradgraph::engine {
namespace {

/// The axis of `operand` that broadcasts to `axis` of a result of this rank, or `unsplit_axis`.
int get_broadcast_axis(const Value& operand, int axis, int rank) {
  const int operand_axis = axis - (rank - operand.rank());
  return operand_axis >= 0 && operand.shape[operand_axis] != 1 ? operand_axis : unsplit_axis;
}

}  // namespace

Splits get_batch_splits(const Program&, const Instruction& instruction) {
  Split split;
  split.inputs.assign(instruction.inputs.size(), 0);
  split.outputs.assign(instruction.outputs.size(), 0);
  return {split};
}

/// An axis is split in both shapes if the axes before it have equal element counts.
Splits get_reshape_splits(const Program& program, const Instruction& instruction) {
  const absl::Span<const std::int64_t> from = program[instruction.inputs[0]].shape;
  const absl::Span<const std::int64_t> to = program[instruction.outputs[0]].shape;
  Splits splits;
  for (int i = 0; i < std::ssize(from); ++i) {
    for (int j = 0; j < std::ssize(to); ++j) {
      if (from[i] > 1 && to[j] > 1 && product(from.first(i)) == product(to.first(j)))
        splits.push_back({{i}, {j}});
    }
  }
  return splits;
}

Splits get_broadcast_splits(const Program& program, const Instruction& instruction) {
  const int rank = program[instruction.outputs[0]].rank();
  Splits splits;
  for (int axis = 0; axis < rank; ++axis)
    splits.push_back({{get_broadcast_axis(program[instruction.inputs[0]], axis, rank)}, {axis}});
  return splits;
}

Splits get_transpose_splits(const Program&, const Instruction& instruction) {
  Splits splits;
  for (int axis = 0; axis < std::ssize(instruction.attributes); ++axis)
    splits.push_back({{static_cast<int>(instruction.attributes[axis])}, {axis}});
  return splits;
}

Splits get_slice_splits(const Program& program, const Instruction& instruction) {
  const Sizes& from = program[instruction.inputs[0]].shape;
  Splits splits;
  for (int axis = 0; axis < std::ssize(from); ++axis) {
    const bool is_full_range = from[axis] == program[instruction.outputs[0]].shape[axis] &&
                               instruction.attributes[2 * axis + 1] == 1;
    if (is_full_range) splits.push_back({{axis}, {axis}});
  }
  return splits;
}

Splits get_concat_splits(const Program& program, const Instruction& instruction) {
  Splits splits;
  for (int axis = 0; axis < program[instruction.outputs[0]].rank(); ++axis) {
    if (axis != instruction.attributes[0])
      splits.push_back({decltype(Split::inputs)(instruction.inputs.size(), axis), {axis}});
  }
  return splits;
}

/// One split for each axis of the shape that the inputs broadcast to.
Splits get_elementwise_splits(const Program& program, const Instruction& instruction) {
  const Value& output = program[instruction.outputs[0]];
  Splits splits;
  for (int axis = 0; axis < output.rank(); ++axis) {
    Split split{{}, {get_broadcast_axis(output, axis, output.rank())}};
    for (const ValueId input : instruction.inputs)
      split.inputs.push_back(get_broadcast_axis(program[input], axis, output.rank()));
    splits.push_back(std::move(split));
  }
  return splits;
}

Splits get_arg_reduce_splits(const Program& program, const Instruction& instruction) {
  Splits splits = get_elementwise_splits(program, instruction);
  splits.erase(splits.begin() + instruction.attributes[0]);
  return splits;
}

Splits get_matmul_splits(const Program& program, const Instruction& instruction) {
  const Value& a = program[instruction.inputs[0]];
  const Value& b = program[instruction.inputs[1]];
  const int rank = program[instruction.outputs[0]].rank();
  Splits splits;
  for (int axis = 0; axis < rank; ++axis) {
    Split split{{axis == rank - 1 ? unsplit_axis : get_broadcast_axis(a, axis, rank),
                 axis == rank - 2 ? unsplit_axis : get_broadcast_axis(b, axis, rank)},
                {axis}};
    if (instruction.inputs.size() > 2)
      split.inputs.push_back(get_broadcast_axis(program[instruction.inputs[2]], axis, rank));
    splits.push_back(std::move(split));
  }
  if (instruction.inputs.size() == 2)
    splits.push_back({{a.rank() - 1, b.rank() - 2}, {unsplit_axis}});
  return splits;
}

Splits get_contraction_splits(const Program& program, const Instruction& instruction) {
  const int last = program[instruction.inputs[0]].rank() - 1;
  if (instruction.inputs.size() > 2) return {};
  Splits splits{{{last, unsplit_axis}, {0}}, {{unsplit_axis, last}, {1}}};
  for (int axis = 0; axis < last; ++axis) splits.push_back({{axis, axis}, {unsplit_axis}});
  return splits;
}

Splits get_gather_splits(const Program& program, const Instruction& instruction) {
  const auto table_axis = static_cast<int>(instruction.attributes[0]);
  Splits splits;
  for (int axis = 0; axis < table_axis; ++axis) splits.push_back({{axis, unsplit_axis}, {axis}});
  for (int axis = 0; axis < program[instruction.inputs[1]].rank(); ++axis)
    splits.push_back({{unsplit_axis, axis}, {table_axis + axis}});
  return splits;
}

/// Only the axes before the indexed one can be split, since indices may repeat.
Splits get_scatter_splits(const Program&, const Instruction& instruction) {
  Splits splits;
  for (int axis = 0; axis < instruction.attributes[0]; ++axis)
    splits.push_back({{axis, unsplit_axis, axis}, {axis}});
  return splits;
}

Splits get_one_hot_splits(const Program& program, const Instruction& instruction) {
  Splits splits;
  for (int axis = 0; axis < program[instruction.inputs[0]].rank(); ++axis)
    splits.push_back({{axis}, {axis}});
  return splits;
}

Splits get_check_splits(const Program& program, const Instruction& instruction) {
  Splits splits;
  for (int axis = 0; axis < program[instruction.inputs[0]].rank(); ++axis) {
    splits.push_back({{axis}, decltype(Split::outputs)(instruction.outputs.size(), axis)});
  }
  return splits;
}

Splits get_attention_splits(const Program& program, const Instruction& instruction) {
  constexpr int batch_axis = 0;
  constexpr int head_axis = 2;
  Splits splits;
  for (const int axis : {batch_axis, head_axis}) {
    Split split = get_batch_splits(program, instruction)[0];
    std::ranges::fill(split.inputs, axis);
    std::ranges::fill(split.outputs, axis);
    for (std::size_t i = get_mask_index(instruction); i < instruction.inputs.size(); ++i)
      split.inputs[i] = get_broadcast_axis(program[instruction.inputs[i]], axis, 4);
    splits.push_back(std::move(split));
  }
  return splits;
}

Splits get_custom_call_splits(const Program&, const Instruction& instruction) {
  Splits splits;
  for (int axis = 0; axis < instruction.attributes[0]; ++axis) {
    Split& split = splits.emplace_back();
    split.inputs.assign(instruction.attributes[1], axis);
    split.inputs.resize(instruction.inputs.size(), unsplit_axis);
    split.outputs.assign(instruction.outputs.size(), axis);
  }
  return splits;
}

Splits get_conv_splits(const Program&, const Instruction& instruction) {
  if (instruction.is(primitives::conv_weight_gradient)) return {{{0, 0}, {unsplit_axis}}};
  return {{{0, unsplit_axis}, {0}}};
}

}  // namespace gradgraph::engine
