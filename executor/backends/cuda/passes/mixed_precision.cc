#include "executor/backends/cuda/passes/ir_passes.h"

namespace gradgraph::engine::cuda {
namespace {

/// Below this, the launches of the casts cost more than tensor cores save.
constexpr std::int64_t min_multiply_adds = 1 << 22;

bool runs_in_bf16(const Program& program, const Instruction& instruction) {
  const bool is_attention =
      instruction.is(primitives::attention) || instruction.is(primitives::attention_gradient);
  return instruction.primitive->multiply_adds != nullptr &&
         program[instruction.outputs[0]].dtype == DType::f32 &&
         (is_attention || count_multiply_adds(program, instruction) >= min_multiply_adds);
}

/// The view that makes `id`, if its input is to be cast instead, so that all orientations of a
/// value share one copy. A small slice of a large value is not worth casting the rest.
const Instruction* find_view_to_cast_through(const Program& program, ValueId id) {
  if (program[id].producer < 0) return nullptr;
  const Instruction& producer = program.instructions[program[id].producer];
  return producer.primitive->view != nullptr &&
                 4 * program[id].count() >= program[producer.inputs[0]].count()
             ? &producer
             : nullptr;
}

ValueId find_cast_source(const Program& program, ValueId id) {
  while (const Instruction* view = find_view_to_cast_through(program, id)) id = view->inputs[0];
  return id;
}

ValueId narrow(Builder& builder, ValueId id) {
  if (const Instruction* view = find_view_to_cast_through(builder.program(), id)) {
    Instruction copy = *view;
    copy.inputs[0] = narrow(builder, copy.inputs[0]);
    return builder.add(std::move(copy), DType::bf16, builder[id].shape);
  }
  const Instruction* map = builder.program().find_producer(id, primitives::map);
  const bool is_widened = map != nullptr && map->function == ElementwiseOp::cast &&
                          builder[map->inputs[0]].dtype == DType::bf16;
  return is_widened ? map->inputs[0] : builder.cast(id, DType::bf16);
}

/// By output: the sums over leading axes of a value that a weight gradient reads in bf16. Those are
/// the gradients of biases. Reading the same copy spares storing the value in f32.
std::vector<bool> find_bias_gradients(const Program& program) {
  std::vector<bool> is_rounded(program.values.size());
  for (const Instruction& instruction : program.instructions) {
    const bool is_weight_gradient = instruction.is(primitives::contract_leading_axes) ||
                                    instruction.is(primitives::conv_weight_gradient);
    if (is_weight_gradient && runs_in_bf16(program, instruction))
      is_rounded[find_cast_source(program, instruction.inputs[1])] = true;
  }
  std::vector<bool> is_bias_gradient(program.values.size());
  for (const Instruction& sum : program.instructions) {
    if (!sum.is(primitives::reduce) || sum.function != ElementwiseOp::add ||
        !is_rounded[find_cast_source(program, sum.inputs[0])])
      continue;
    is_bias_gradient[sum.outputs[0]] =
        program[sum.outputs[0]].count() == program[sum.inputs[0]].shape.back();
  }
  return is_bias_gradient;
}

}  // namespace

void insert_bf16_casts(Program& program) {
  rewrite_bodies(program, insert_bf16_casts);
  const std::vector<bool> is_bias_gradient = find_bias_gradients(program);
  rewrite(program, [&](Builder& builder, const Instruction& original) -> std::optional<ValueIds> {
    if (original.is(primitives::reduce) && is_bias_gradient[original.outputs[0]])
      return ValueIds{builder.reduce(original.function,
                                     builder.cast(narrow(builder, original.inputs[0]), DType::f32),
                                     program[original.outputs[0]].shape)};
    if (!runs_in_bf16(program, original)) return std::nullopt;
    const bool stays_f32 =
        original.is(primitives::contract_leading_axes) ||
        (original.is(primitives::matmul) && original.inputs.size() == 2 &&
         program[original.outputs[0]].rank() == 2 &&
         program.find_producer(original.inputs[0], primitives::transpose) != nullptr);
    Instruction instruction = original;
    for (ValueId& input : instruction.inputs) input = narrow(builder, input);
    std::vector<Value> outputs;
    for (const ValueId id : original.outputs)
      outputs.push_back({stays_f32 ? DType::f32 : DType::bf16, program[id].shape});
    ValueIds results = builder.add(std::move(instruction), outputs);
    for (ValueId& result : results) result = builder.cast(result, DType::f32);
    return results;
  });
}

}  // namespace gradgraph::engine::cuda
