#include "executor/ir/verifier.h"

#include "base/fail.h"
#include "executor/ir/primitive.h"

namespace gradgraph::engine {
namespace {

bool broadcasts_to(const Sizes& from, const Sizes& to) {
  return from.size() <= to.size() &&
         std::ranges::equal(expand_to_rank(from, to.size()), to,
                            [](std::int64_t a, std::int64_t b) { return a == b || a == 1; });
}

bool has_valid_loop(const Program& program, const Instruction& instruction) {
  const Loop& loop = *instruction.loop;
  const auto matches = [&](const Program& body, absl::Span<const ValueId> outer,
                           absl::Span<const ValueId> inner, const std::vector<int>& axes) {
    if (axes.size() != outer.size() || inner.size() < outer.size()) return false;
    for (std::size_t i = 0; i < outer.size(); ++i) {
      Sizes shape = program[outer[i]].shape;
      if (program[outer[i]].dtype != body[inner[i]].dtype) return false;
      if (instruction.is(primitives::tile_loop))
        continue;  // Its operands are tiles or partial results.
      if (axes[i] != unsplit_axis) {
        if (shape[axes[i]] != loop.count) return false;
        shape.erase(shape.begin() + axes[i]);
      }
      if (shape != body[inner[i]].shape) return false;
    }
    return true;
  };
  return std::ranges::all_of(loop.bodies, [&](const Program& body) {
    verify_program(body);
    return matches(body, instruction.inputs, body.inputs, loop.input_axes) &&
           matches(body, instruction.outputs, body.outputs, loop.output_axes);
  });
}

bool has_valid_types(const Program& program, const Instruction& instruction) {
  if (instruction.loop) return has_valid_loop(program, instruction);
  if (instruction.inputs.empty() || instruction.outputs.empty()) return true;
  const Value& input = program[instruction.inputs[0]];
  const Value& output = program[instruction.outputs[0]];
  if (instruction.primitive->view != nullptr && input.dtype != output.dtype) return false;
  switch (instruction.primitive->opcode) {
    case Opcode::reshape: return input.count() == output.count();
    case Opcode::broadcast: return broadcasts_to(input.shape, output.shape);
    case Opcode::transpose: return permute(input.shape, instruction.attributes) == output.shape;
    case Opcode::slice:
    case Opcode::pad_with_zeros:
      return input.rank() == output.rank() &&
             std::ssize(instruction.attributes) == 2 * input.rank();
    case Opcode::map:
      return instruction.function != ElementwiseOp::none &&
             std::ranges::all_of(instruction.inputs, [&](ValueId id) {
               return broadcasts_to(program[id].shape, output.shape);
             });
    case Opcode::reduce:
      return input.dtype == output.dtype &&
             (instruction.inputs.size() > 1 || broadcasts_to(output.shape, input.shape));
    case Opcode::matmul: {
      const Value& right = program[instruction.inputs[1]];
      // A back end may widen bf16 weights as it reads them.
      return (input.dtype == right.dtype || right.dtype == DType::bf16) &&
             input.shape.back() == right.shape[right.rank() - 2] &&
             output.shape.back() == right.shape.back();
    }
    case Opcode::scatter:
    case Opcode::scatter_add: return input.dtype == output.dtype && input.shape == output.shape;
    default: return true;
  }
}

}  // namespace

void verify_program(const Program& program) {
  std::vector<bool> is_defined(program.values.size());
  for (const ValueId input : program.inputs) is_defined[input] = true;
  const auto is_available = [&](ValueId id) {
    return is_defined[id] || program[id].constant.defined();
  };
  for (int index = 0; index < std::ssize(program.instructions); ++index) {
    const Instruction& instruction = program.instructions[index];
    const auto require = [&](bool holds, std::string_view violation) {
      if (!holds)
        fail(ErrorCode::internal, "instruction ", index, " (", instruction.primitive->name, ") ",
             violation);
    };
    require(std::ranges::all_of(instruction.inputs, is_available), "reads an undefined value");
    for (const ValueId output : instruction.outputs) {
      require(!is_available(output), "defines a value twice");
      require(program[output].producer == index, "has an output with a stale producer index");
      is_defined[output] = true;
    }
    require(has_valid_types(program, instruction), "has inconsistent operand types");
  }
  if (!std::ranges::all_of(program.outputs, is_available) ||
      program.update_count > program.outputs.size())
    fail(ErrorCode::internal, "the program has an undefined output");
}

}  // namespace gradgraph::engine
