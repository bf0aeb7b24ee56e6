#include "executor/ir/dead_code.h"

#include <ranges>

#include "base/hash_map.h"
#include "executor/ir/liveness.h"
#include "executor/ir/primitive.h"

namespace gradgraph::engine {
namespace {

template <class List>
void filter_by_mask(List& list, const std::vector<bool>& kept) {
  List result;
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (kept[i]) result.push_back(list[i]);
  }
  list = std::move(result);
}

std::vector<bool> get_live_mask(absl::Span<const ValueId> ids, const Liveness& liveness) {
  std::vector<bool> live;
  for (const ValueId id : ids) live.push_back(liveness.values[id]);
  return live;
}

void prune(Program& program, const Liveness& liveness);

/// Removes the dead outputs, dead carries and unused inputs of a loop or a conditional.
void prune_bodies(Instruction& owner, const Liveness& outer, std::span<const Liveness> bodies) {
  Loop loop = *owner.loop;
  const std::vector<bool> kept_inputs = get_live_mask(loop.bodies[0].inputs, bodies[0]);
  const std::vector<bool> kept_outputs = get_live_mask(owner.outputs, outer);
  for (std::size_t i = 0; i < bodies.size(); ++i) {
    filter_by_mask(loop.bodies[i].inputs, kept_inputs);
    filter_by_mask(loop.bodies[i].outputs, kept_outputs);
    prune(loop.bodies[i], bodies[i]);
  }
  loop.carries = std::count(kept_outputs.begin(),
                            kept_outputs.begin() + static_cast<std::ptrdiff_t>(loop.carries), true);
  filter_by_mask(owner.inputs, kept_inputs);
  filter_by_mask(loop.input_axes, kept_inputs);
  filter_by_mask(owner.outputs, kept_outputs);
  filter_by_mask(loop.output_axes, kept_outputs);
  owner.loop = std::make_shared<const Loop>(std::move(loop));
}

void prune(Program& program, const Liveness& liveness) {
  std::deque<Instruction>& instructions = program.instructions;
  for (const auto& [index, bodies] : liveness.bodies)
    prune_bodies(instructions[index], liveness, bodies);
  for (std::size_t i = 0; i < instructions.size(); ++i) {
    if (!liveness.instructions[i]) instructions[i].primitive = nullptr;
  }
  std::erase_if(instructions,
                [](const Instruction& instruction) { return instruction.primitive == nullptr; });
  for (int index = 0; index < std::ssize(instructions); ++index) {
    for (const ValueId output : instructions[index].outputs)
      program.values[output].producer = index;
  }
}

bool has_marked_output(const Instruction& instruction, const std::vector<bool>& marked) {
  return std::ranges::any_of(instruction.outputs, [&](ValueId output) { return marked[output]; });
}

}  // namespace

bool has_effect(const Instruction& instruction) {
  return instruction.contains([](const Instruction& each) { return each.outputs.empty(); });
}

void remove_dead_code(Program& program) { prune(program, find_liveness(program)); }

std::vector<bool> find_ancestors(const Program& program, absl::Span<const ValueId> roots,
                                 absl::FunctionRef<bool(const Instruction&)> is_root) {
  std::vector<bool> marked(program.values.size());
  for (const ValueId root : roots) marked[root] = true;
  for (const Instruction& instruction : std::views::reverse(program.instructions)) {
    if (!has_marked_output(instruction, marked) && !is_root(instruction)) continue;
    for (const ValueId id : instruction.inputs) marked[id] = true;
    for (const ValueId id : instruction.outputs) marked[id] = true;
  }
  return marked;
}

Subprogram extract_subprogram(const Program& program, ValueId root) {
  Subprogram subprogram;
  HashMap<ValueId, ValueId> copies;
  std::vector<int> producers;
  for (std::vector<ValueId> pending{root}; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (copies.contains(id)) continue;
    const Value& value = program[id];
    if (value.constant.defined()) {
      subprogram.program.values[copies[id] = subprogram.program.add_value(value.dtype, value.shape)]
          .constant = value.constant;
    } else if (value.producer < 0) {
      copies[id] = subprogram.program.add_input(value.dtype, value.shape);
      subprogram.inputs.push_back(std::ranges::find(program.inputs, id) - program.inputs.begin());
    } else {
      const Instruction& producer = program.instructions[producers.emplace_back(value.producer)];
      for (const ValueId output : producer.outputs)
        copies[output] = subprogram.program.add_value(program[output].dtype, program[output].shape);
      pending.insert(pending.end(), producer.inputs.begin(), producer.inputs.end());
    }
  }
  std::ranges::sort(producers);
  for (const int index : producers) {
    Instruction instruction = program.instructions[index];
    for (ValueId& id : instruction.inputs) id = copies[id];
    for (ValueId& id : instruction.outputs) id = copies[id];
    subprogram.program.append(std::move(instruction));
  }
  subprogram.program.outputs = {copies[root]};
  remove_dead_code(subprogram.program);
  return subprogram;
}

}  // namespace gradgraph::engine
