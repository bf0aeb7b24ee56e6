#include "executor/backends/cpu/passes/single_step_passes.h"

#include "executor/ir/builder.h"

namespace gradgraph::engine {
namespace {

constexpr Primitive scatter_in_place{.opcode = Opcode::scatter, .name = "scatter_in_place"};
constexpr Primitive scatter_add_in_place{.opcode = Opcode::scatter_add,
                                         .name = "scatter_add_in_place"};

/// A smaller matrix stays in one core's cache, where the packed GEMM is as fast.
constexpr std::int64_t min_gemv_elements = 1 << 16;
/// Shorter rows or columns underfill the kernel's vectors.
constexpr std::int64_t min_gemv_extent = 64;
/// Deeper products are split by the matmul lowering, for accuracy.
constexpr std::int64_t max_gemv_depth = 1 << 16;

ValueId skip_reshapes(const Program& program, ValueId id) {
  while (const Instruction* reshape = program.find_producer(id, primitives::reshape))
    id = reshape->inputs[0];
  return id;
}

/// The bf16 value that `id` is a cast of, or else `id`.
ValueId skip_bf16_cast(const Program& program, ValueId id) {
  const Instruction* map = program.find_producer(id, primitives::map);
  return map != nullptr && map->function == ElementwiseOp::cast &&
                 program[map->inputs[0]].dtype == DType::bf16
             ? map->inputs[0]
             : id;
}

/// Matches gather(cast(table)), where the table is a bf16 input or constant.
std::optional<ValueId> match_bf16_table(const Program& program, const Instruction& instruction) {
  if (!instruction.is(primitives::gather)) return std::nullopt;
  const ValueId table = skip_bf16_cast(program, instruction.inputs[0]);
  const bool is_match = table != instruction.inputs[0] && program[table].producer < 0 &&
                        program[instruction.outputs[0]].count() < program[table].count();
  return is_match ? std::optional(table) : std::nullopt;
}

struct StoredMatrix {
  /// An input or a constant.
  ValueId source;
  bool is_transposed;
};

/// Matches row * [transpose]([cast](source)), where the cast widens bf16.
std::optional<StoredMatrix> match_gemv(const Program& program, const Instruction& instruction) {
  if (!instruction.is(primitives::matmul)) return std::nullopt;
  const Value& matrix = program[instruction.inputs[1]];
  if (matrix.dtype != DType::f32 || matrix.rank() != 2 || matrix.count() < min_gemv_elements ||
      std::ranges::min(matrix.shape) < min_gemv_extent || matrix.shape[0] > max_gemv_depth ||
      program[instruction.inputs[0]].count() != matrix.shape[0])
    return std::nullopt;
  StoredMatrix stored{instruction.inputs[1], false};
  if (const Instruction* transpose = program.find_producer(stored.source, primitives::transpose))
    stored = {transpose->inputs[0], transpose->attributes[0] == 1};
  stored.source = skip_bf16_cast(program, stored.source);
  return program[stored.source].producer < 0 ? std::optional(stored) : std::nullopt;
}

}  // namespace

constexpr Primitive gemv{.opcode = Opcode::matmul, .name = "gemv"};

bool is_in_place_scatter(const Instruction& instruction) {
  return instruction.is(scatter_in_place) || instruction.is(scatter_add_in_place);
}

void select_in_place_scatters(Program& program, std::span<const std::size_t> updated_inputs) {
  if (updated_inputs.empty()) return;
  const auto commit_index =
      std::ranges::find(program.instructions, &primitives::commit, &Instruction::primitive) -
      program.instructions.begin();
  const std::span<const ValueId> updates = std::span(program.outputs).last(updated_inputs.size());
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const Value& updated = program[skip_reshapes(program, updates[i])];
    if (updated.producer < 0 || updated.producer > commit_index) continue;
    Instruction& scatter = program.instructions[updated.producer];
    // Saving as many rows as the parameter has would cost as much as a copy.
    if ((scatter.is(primitives::scatter) || scatter.is(primitives::scatter_add)) &&
        skip_reshapes(program, scatter.inputs[0]) == program.inputs[updated_inputs[i]] &&
        program[scatter.inputs[2]].count() < updated.count())
      scatter.primitive =
          scatter.is(primitives::scatter) ? &scatter_in_place : &scatter_add_in_place;
  }
}

void select_bf16_gathers(Program& program) {
  if (std::ranges::none_of(program.instructions, [&](const Instruction& instruction) {
        return match_bf16_table(program, instruction).has_value();
      }))
    return;
  rewrite(program,
          [&](Builder& builder, const Instruction& instruction) -> std::optional<ValueIds> {
            const std::optional<ValueId> table = match_bf16_table(builder.program(), instruction);
            if (!table) return std::nullopt;
            const DType dtype = builder[instruction.outputs[0]].dtype;
            Instruction gather = instruction;
            gather.inputs[0] = *table;
            gather.outputs.clear();
            const ValueId rows =
                builder.add(std::move(gather), DType::bf16, builder[instruction.outputs[0]].shape);
            return ValueIds{builder.cast(rows, dtype)};
          });
}

void select_gemvs(Program& program, std::span<const std::size_t> updated_inputs) {
  HashSet<ValueId> updated_values;
  for (const std::size_t input : updated_inputs) updated_values.insert(program.inputs[input]);
  const auto match = [&](const Program& owner, const Instruction& instruction) {
    const std::optional<StoredMatrix> stored = match_gemv(owner, instruction);
    return stored && !updated_values.contains(stored->source) ? stored : std::nullopt;
  };
  if (std::ranges::none_of(program.instructions, [&](const Instruction& instruction) {
        return match(program, instruction).has_value();
      }))
    return;
  rewrite(program,
          [&](Builder& builder, const Instruction& instruction) -> std::optional<ValueIds> {
            const std::optional<StoredMatrix> stored = match(builder.program(), instruction);
            if (!stored) return std::nullopt;
            const ValueId matrix =
                stored->is_transposed ? builder.transpose(stored->source, {1, 0}) : stored->source;
            return ValueIds{builder.add({&gemv, {instruction.inputs[0], matrix}}, DType::f32,
                                        builder[instruction.outputs[0]].shape)};
          });
}

}  // namespace gradgraph::engine
