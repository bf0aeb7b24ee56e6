#include "executor/ir/primitive.h"

#include <bit>
#include <limits>

#include "executor/ir/scan_split.h"
#include "executor/ir/split_rules.h"
#include "executor/ir/window.h"

namespace gradgraph::engine {
namespace {

std::optional<View> view_reshape(const Instruction&, const View& input, const Sizes& shape) {
  return input.try_reshape(shape);
}

std::optional<View> view_broadcast(const Instruction&, const View& input, const Sizes& shape) {
  return input.broadcast(shape);
}

std::optional<View> view_transpose(const Instruction& instruction, const View& input,
                                   const Sizes&) {
  return input.transposed(instruction.attributes);
}

std::optional<View> view_slice(const Instruction& instruction, const View& input,
                               const Sizes& shape) {
  return apply_slice(instruction, input, shape);
}

std::int64_t count_matmul_multiply_adds(const Program& program, const Instruction& instruction) {
  return program[instruction.outputs[0]].count() * program[instruction.inputs[0]].shape.back();
}

std::int64_t count_contraction_multiply_adds(const Program& program,
                                             const Instruction& instruction) {
  return program[instruction.inputs[0]].count() * program[instruction.inputs[1]].shape.back();
}

std::int64_t count_conv_multiply_adds(const Program& program, const Instruction& instruction) {
  const Value& weights =
      program[instruction.is(primitives::conv_weight_gradient) ? instruction.outputs[0]
                                                               : instruction.inputs[1]];
  return program[instruction.inputs[0]].shape[0] * Window(instruction.attributes).output_pixels() *
         weights.count();
}

std::int64_t count_attention_multiply_adds(const Program& program, const Instruction& instruction) {
  const std::int64_t matmul_count = instruction.is(primitives::attention) ? 2 : 5;
  return matmul_count * program[instruction.inputs[0]].count() *
         program[instruction.inputs[1]].shape[1];
}

}  // namespace

ElementwiseOp get_combiner(const Instruction& instruction) {
  return instruction.is(primitives::reduce) ? instruction.function : ElementwiseOp::add;
}

std::int64_t count_multiply_adds(const Program& program, const Instruction& instruction) {
  if (instruction.primitive->multiply_adds != nullptr)
    return instruction.primitive->multiply_adds(program, instruction);
  if (!instruction.loop) return 0;
  const Program& body = instruction.loop->bodies[0];
  std::int64_t total = 0;
  for (const Instruction& inner : body.instructions) total += count_multiply_adds(body, inner);
  return total * instruction.loop->count;
}

View apply_slice(const Instruction& instruction, View view, const Sizes& slice_shape) {
  for (std::size_t axis = 0; axis < slice_shape.size(); ++axis) {
    view = view.sliced(static_cast<int>(axis), instruction.attributes[2 * axis], slice_shape[axis],
                       instruction.attributes[2 * axis + 1]);
  }
  return view;
}

std::size_t get_mask_index(const Instruction& instruction) {
  return instruction.is(primitives::attention) ? 3 : 4;
}

bool has_key_lengths(const Instruction& instruction) { return instruction.attributes[2] != 0; }

bool has_mask(const Instruction& instruction) {
  return instruction.inputs.size() >
         get_mask_index(instruction) + (has_key_lengths(instruction) ? 1 : 0);
}

double get_scale(const Instruction& instruction) {
  return std::bit_cast<double>(instruction.attributes[1]);
}

double get_magnitude_limit(const Instruction& instruction) {
  return instruction.attributes.empty() ? std::numeric_limits<double>::infinity()
                                        : std::bit_cast<double>(instruction.attributes[0]);
}

namespace primitives {

constexpr Primitive reshape{.opcode = Opcode::reshape,
                            .name = "reshape",
                            .view = view_reshape,
                            .splits = get_reshape_splits};
constexpr Primitive broadcast{.opcode = Opcode::broadcast,
                              .name = "broadcast",
                              .view = view_broadcast,
                              .splits = get_broadcast_splits};
constexpr Primitive transpose{.opcode = Opcode::transpose,
                              .name = "transpose",
                              .view = view_transpose,
                              .splits = get_transpose_splits};
constexpr Primitive slice{
    .opcode = Opcode::slice, .name = "slice", .view = view_slice, .splits = get_slice_splits};
constexpr Primitive map{.opcode = Opcode::map, .name = "map", .splits = get_elementwise_splits};
constexpr Primitive reduce{
    .opcode = Opcode::reduce, .name = "reduce", .splits = get_elementwise_splits};
constexpr Primitive arg_reduce{
    .opcode = Opcode::arg_reduce, .name = "arg_reduce", .splits = get_arg_reduce_splits};
constexpr Primitive matmul{.opcode = Opcode::matmul,
                           .name = "matmul",
                           .splits = get_matmul_splits,
                           .multiply_adds = count_matmul_multiply_adds};
constexpr Primitive contract_leading_axes{.opcode = Opcode::contract_leading_axes,
                                          .name = "contract_leading_axes",
                                          .splits = get_contraction_splits,
                                          .multiply_adds = count_contraction_multiply_adds};
constexpr Primitive concat{.opcode = Opcode::concat, .name = "concat", .splits = get_concat_splits};
constexpr Primitive pad_with_zeros{
    .opcode = Opcode::pad_with_zeros, .name = "pad_with_zeros", .splits = get_slice_splits};
constexpr Primitive gather{.opcode = Opcode::gather, .name = "gather", .splits = get_gather_splits};
constexpr Primitive scatter_add{
    .opcode = Opcode::scatter_add, .name = "scatter_add", .splits = get_scatter_splits};
constexpr Primitive scatter{
    .opcode = Opcode::scatter, .name = "scatter", .splits = get_scatter_splits};
constexpr Primitive one_hot{
    .opcode = Opcode::one_hot, .name = "one_hot", .splits = get_one_hot_splits};
constexpr Primitive iota{.opcode = Opcode::iota, .name = "iota"};
constexpr Primitive checked_indices{
    .opcode = Opcode::checked_indices, .name = "checked_indices", .splits = get_check_splits};
constexpr Primitive checked_divisor{
    .opcode = Opcode::checked_divisor, .name = "checked_divisor", .splits = get_check_splits};
constexpr Primitive require_finite{
    .opcode = Opcode::require_finite, .name = "require_finite", .splits = get_check_splits};
constexpr Primitive commit{.opcode = Opcode::commit, .name = "commit", .is_barrier = true};
constexpr Primitive fence{.opcode = Opcode::fence, .name = "fence", .is_barrier = true};
constexpr Primitive conv{.opcode = Opcode::conv,
                         .name = "conv",
                         .splits = get_conv_splits,
                         .multiply_adds = count_conv_multiply_adds};
constexpr Primitive conv_input_gradient{.opcode = Opcode::conv_input_gradient,
                                        .name = "conv_input_gradient",
                                        .splits = get_conv_splits,
                                        .multiply_adds = count_conv_multiply_adds};
constexpr Primitive conv_weight_gradient{.opcode = Opcode::conv_weight_gradient,
                                         .name = "conv_weight_gradient",
                                         .splits = get_conv_splits,
                                         .multiply_adds = count_conv_multiply_adds};
constexpr Primitive pool{.opcode = Opcode::pool, .name = "pool", .splits = get_batch_splits};
constexpr Primitive attention{.opcode = Opcode::attention,
                              .name = "attention",
                              .splits = get_attention_splits,
                              .multiply_adds = count_attention_multiply_adds};
constexpr Primitive attention_gradient{.opcode = Opcode::attention_gradient,
                                       .name = "attention_gradient",
                                       .splits = get_attention_splits,
                                       .multiply_adds = count_attention_multiply_adds};
constexpr Primitive custom_call{
    .opcode = Opcode::custom_call, .name = "custom_call", .splits = get_custom_call_splits};
constexpr Primitive scan{.opcode = Opcode::scan, .name = "scan", .splits = get_scan_splits};
constexpr Primitive while_loop{.opcode = Opcode::while_loop, .name = "while_loop"};
constexpr Primitive conditional{.opcode = Opcode::conditional, .name = "conditional"};
constexpr Primitive tile_loop{.opcode = Opcode::tile_loop, .name = "tile_loop"};

}  // namespace primitives
}  // namespace gradgraph::engine
