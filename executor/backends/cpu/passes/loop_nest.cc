#include "executor/backends/cpu/passes/loop_nest.h"

namespace gradgraph::engine {

constexpr Primitive loop_nest{.opcode = Opcode::tile_loop, .name = "loop_nest"};
constexpr Primitive scalar_scan{.opcode = Opcode::tile_loop, .name = "scalar_scan"};

bool is_generated(const Instruction& instruction) {
  return instruction.is(loop_nest) || instruction.is(scalar_scan);
}

// Each list follows its length.
Sizes LoopNestLayout::pack() const {
  Sizes attributes;
  const auto append_list = [&](const Sizes& list) {
    attributes.push_back(std::ssize(list));
    attributes.insert(attributes.end(), list.begin(), list.end());
  };
  append_list(extents);
  for (const auto& [id, axes] : loop_axes) {
    attributes.push_back(id);
    append_list(axes);
  }
  return attributes;
}

LoopNestLayout LoopNestLayout::unpack(const Sizes& attributes) {
  const auto* next = attributes.begin();
  const auto read_list = [&] {
    const auto* const first = next + 1;
    next = first + *next;
    return Sizes(first, next);
  };
  LoopNestLayout layout{read_list(), {}};
  while (next != attributes.end()) {
    const auto id = static_cast<ValueId>(*next++);
    layout.loop_axes.emplace_back(id, read_list());
  }
  return layout;
}

Sizes get_boundaries(const Program& program, const Instruction& instruction, int axis) {
  if (instruction.is(primitives::pad_with_zeros)) {
    const std::int64_t start = instruction.attributes[2UL * axis];
    return {start, start + program[instruction.inputs[0]].shape[axis]};
  }
  if (!instruction.is(primitives::concat) || instruction.attributes[0] != axis) return {};
  Sizes boundaries{0};
  for (const ValueId input : instruction.inputs)
    boundaries.push_back(boundaries.back() + program[input].shape[axis]);
  return boundaries;
}

}  // namespace gradgraph::engine
