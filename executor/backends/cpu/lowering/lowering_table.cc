#include "executor/backends/cpu/lowering/lowering_table.h"

#include "executor/backends/cpu/passes/blocked_matmul.h"
#include "executor/backends/cpu/passes/loop_nest.h"
#include "executor/backends/cpu/passes/single_step_passes.h"

namespace gradgraph::engine {
namespace {

constexpr std::size_t matmul_addend_index = 2;

template <std::size_t Input>
bool overwrites_input(const Instruction&, std::size_t /*output*/, std::size_t input) {
  return input == Input;
}

bool overwrites_any_input(const Instruction&, std::size_t, std::size_t) { return true; }

bool overwrites_carry(const Instruction&, std::size_t output, std::size_t input) {
  return output == input;
}

/// Each tile then reads and writes the same part, and lowering the body keeps those in order.
bool overwrites_same_tile(const Instruction& instruction, std::size_t output, std::size_t input) {
  return instruction.loop->output_axes[output] != unsplit_axis &&
         instruction.loop->output_axes[output] == instruction.loop->input_axes[input];
}

}  // namespace

LoweringRule get_lowering_rule(const Instruction& instruction) {
  switch (instruction.primitive->opcode) {
    case Opcode::reshape:
    case Opcode::broadcast:
    case Opcode::transpose:
    case Opcode::slice: break;
    case Opcode::map:
      return {.lower = lower_map, .may_overwrite = overwrites_any_input, .writes_strided = true};
    case Opcode::reduce: return {lower_reduce};
    case Opcode::arg_reduce: return {lower_arg_reduce};
    case Opcode::matmul:
    case Opcode::contract_leading_axes:
      if (instruction.is(blocked_matmul)) return {lower_blocked_matmul};
      return {.lower = instruction.is(gemv)                 ? lower_gemv
                       : instruction.is(primitives::matmul) ? lower_matmul
                                                            : lower_contraction,
              .may_overwrite = overwrites_input<matmul_addend_index>,
              .writes_strided = true,
              .addend = matmul_addend_index};
    case Opcode::concat: return {.lower = lower_concat, .writes_strided = true};
    case Opcode::pad_with_zeros: return {.lower = lower_pad_with_zeros, .writes_strided = true};
    case Opcode::gather: return {lower_gather};
    case Opcode::scatter_add:
      return {.lower = lower_scatter_add, .may_overwrite = overwrites_input<0>};
    case Opcode::scatter: return {.lower = lower_scatter, .may_overwrite = overwrites_input<0>};
    case Opcode::one_hot: return {lower_one_hot};
    case Opcode::iota: return {lower_iota};
    case Opcode::checked_indices: return {lower_checked_indices};
    case Opcode::checked_divisor: return {lower_checked_divisor};
    case Opcode::require_finite: return {lower_require_finite};
    case Opcode::commit: return {lower_commit};
    case Opcode::fence: return {[](BlockBuilder&, const BufferizedInstruction&) {}};
    case Opcode::conv:
    case Opcode::conv_input_gradient:
    case Opcode::conv_weight_gradient: return {.lower = lower_conv, .target_weight_reuse = 512};
    case Opcode::pool: return {lower_pool};
    case Opcode::attention:
    case Opcode::attention_gradient: return {lower_attention};
    // Such kernels are scalar loops, of about four cycles for each f32.
    case Opcode::custom_call: return {.lower = lower_custom_call, .relative_cost_per_byte = 32};
    case Opcode::scan: return {.lower = lower_loop, .writes_strided = true};
    case Opcode::while_loop:
      return {.lower = lower_loop, .may_overwrite = overwrites_carry, .writes_strided = true};
    case Opcode::conditional: return {.lower = lower_conditional, .writes_strided = true};
    case Opcode::tile_loop:
      if (is_generated(instruction)) return {.lower = lower_generated, .writes_strided = true};
      return {
          .lower = lower_tile_loop, .may_overwrite = overwrites_same_tile, .writes_strided = true};
    case Opcode::host_callback: return {lower_host_callback};
  }
  return {};
}

std::int64_t estimate_cycles(const Program& program, const Instruction& instruction) {
  const Primitive& primitive = *instruction.primitive;
  if (primitive.view != nullptr) return 0;
  // Far above every threshold, and low enough for sums not to overflow.
  constexpr std::int64_t max_cycles = std::int64_t{1} << 31;
  if (instruction.loop) {
    const std::vector<Program>& bodies = instruction.loop->bodies;
    const std::int64_t false_branch_cycles =
        instruction.is(primitives::conditional) ? estimate_cycles(bodies[1]) : 0;
    const std::int64_t step =
        std::min(std::max(estimate_cycles(bodies[0]), false_branch_cycles), max_cycles);
    return std::min(step * std::min(instruction.loop->count, max_cycles), max_cycles);
  }
  std::int64_t bytes = 0;
  for (const ValueId id : instruction.outputs) bytes = std::max(bytes, program[id].bytes());
  // A gather reads little of its table.
  for (const ValueId id : instruction.inputs)
    bytes = std::max(bytes, instruction.is(primitives::gather) ? 0 : program[id].bytes());
  return std::min(bytes * get_lowering_rule(instruction).relative_cost_per_byte / 32 +
                      count_multiply_adds(program, instruction) / 32,
                  max_cycles);
}

std::int64_t estimate_cycles(const Program& program) {
  std::int64_t total = 0;
  for (const Instruction& instruction : program.instructions)
    total += estimate_cycles(program, instruction);
  return total;
}

}  // namespace gradgraph::engine
