// The primitives that are formulas of their inputs, and the choice of a rule for the others.

#include "base/fail.h"
#include "base/random_bits.h"
#include "executor/backends/cuda/lowering/lowering.h"
#include "graph/differential_function.h"

namespace gradgraph::engine::cuda {
namespace {

using Op = ElementwiseOp;

/// An index expression is cheap enough to evaluate for each element that it selects.
constexpr int max_index_cost = 16;
/// A longer concatenation is stored part by part, since every element would test every part.
constexpr std::size_t max_inlined_parts = 4;

Expr make_i64(std::int64_t value) { return make_constant(Tensor::scalar(value)); }

void lower_map(Lowering& lowering, const Instruction& instruction) {
  const Value& output = lowering[instruction.outputs[0]];
  std::vector<Expr> operands;
  for (const ValueId input : instruction.inputs)
    operands.push_back(lowering.get_broadcast(input, output.shape));
  lowering.define(instruction.outputs[0],
                  Formula{make_expression({ExpressionKind::apply, output.dtype,
                                           instruction.function, std::move(operands)}),
                          output.shape});
}

void lower_reduce(Lowering& lowering, const Instruction& instruction) {
  const ValueId output = instruction.outputs[0];
  lowering.define(output, lowering.add_reduction(instruction.function,
                                                 lowering.get_formula(instruction.inputs[0]),
                                                 lowering[output].shape));
}

/// The lowest index of a NaN, or else of the extreme.
void lower_arg_reduce(Lowering& lowering, const Instruction& instruction) {
  const View input = lowering.get_view(instruction.inputs[0]);
  const Sizes& shape = lowering[instruction.outputs[0]].shape;
  const auto axis = static_cast<int>(instruction.attributes[0]);
  const Expr x = make_load(input);
  const Expr extreme =
      broadcast(lowering.add_reduction(instruction.function, {x, input.shape}, shape), input.shape);
  const Expr is_chosen =
      apply(Op::bitwise_or, {apply(Op::equal, {x, extreme}), apply(Op::not_equal, {x, x})});
  const Expr index =
      apply(Op::where, {is_chosen, make_index(make_axis_view(input.shape, axis), DType::i64),
                        make_i64(input.shape[axis])});
  lowering.define(instruction.outputs[0],
                  lowering.add_reduction(Op::minimum, {index, input.shape}, shape));
}

void lower_concat(Lowering& lowering, const Instruction& instruction) {
  const ValueId output = instruction.outputs[0];
  const Value& value = lowering[output];
  const auto axis = static_cast<int>(instruction.attributes[0]);
  const bool is_inlined = instruction.inputs.size() <= max_inlined_parts;
  const View result = is_inlined ? View() : lowering.allocate(value.dtype, value.shape);
  Expr expr = make_constant(0, value.dtype);
  std::int64_t start = 0;
  for (const ValueId input : instruction.inputs) {
    const Formula& part = lowering.get_formula(input);
    const std::int64_t size = part.shape[axis];
    if (!is_inlined) lowering.add_store(result.sliced(axis, start, size), part.expr);
    if (is_inlined && size > 0) expr = pad_axis(part, axis, start, value.shape[axis], expr).expr;
    start += size;
  }
  lowering.define(output, Formula{is_inlined ? expr : make_load(result), value.shape});
}

void lower_pad(Lowering& lowering, const Instruction& instruction) {
  const ValueId output = instruction.outputs[0];
  const Value& value = lowering[output];
  const Expr zero = make_constant(0, value.dtype);
  Formula formula = lowering.get_formula(instruction.inputs[0]);
  if (product(formula.shape) == 0) return lowering.define(output, Formula{zero, value.shape});
  bool has_gaps = false;
  for (int axis = 0; axis < value.rank(); ++axis)
    has_gaps |= formula.shape[axis] > 1 && instruction.attributes[2 * axis + 1] != 1;
  if (has_gaps) {
    const View result = lowering.materialize({zero, value.shape});
    lowering.add_store(apply_slice(instruction, result, formula.shape), formula.expr);
    return lowering.define(output, result);
  }
  for (int axis = 0; axis < value.rank(); ++axis)
    formula = pad_axis(formula, axis, instruction.attributes[2 * axis], value.shape[axis], zero);
  lowering.define(output, formula);
}

/// The indices, with `trailing_rank` axes appended, broadcast to `shape`.
Expr broadcast_indices(Lowering& lowering, ValueId id, int trailing_rank, const Sizes& shape) {
  if (lowering.get_formula(id).expr->cost > max_index_cost) lowering.get_view(id);
  Sizes padded = lowering[id].shape;
  padded.insert(padded.end(), trailing_rank, 1);
  return transform_views(lowering.get_formula(id).expr,
                         [&](const View& view) { return view.reshaped(padded).broadcast(shape); });
}

void lower_gather(Lowering& lowering, const Instruction& instruction) {
  const Value& output = lowering[instruction.outputs[0]];
  const View table = lowering.get_view(instruction.inputs[0]);
  const auto axis = static_cast<int>(instruction.attributes[0]);
  // Then every index is out of range, and the run fails.
  if (table.count() == 0)
    return lowering.define(instruction.outputs[0],
                           Formula{make_constant(0, output.dtype), output.shape});
  Expression load = *make_load(table);
  for (View* view : {&load.view, &widen_footprint(load, axis)}) {
    *view = view->selected(axis, 0);
    view->strides.insert(view->strides.begin() + axis, lowering[instruction.inputs[1]].rank(), 0);
    view->shape = output.shape;
  }
  load.operands.push_back(
      broadcast_indices(lowering, instruction.inputs[1], table.rank() - 1 - axis, output.shape));
  load.scales = {table.strides[axis]};
  lowering.define(instruction.outputs[0], Formula{make_expression(std::move(load)), output.shape});
}

void lower_scatter(Lowering& lowering, const Instruction& instruction) {
  const absl::Span<const std::int64_t> shape = lowering[instruction.inputs[0]].shape;
  const std::int64_t axis = instruction.attributes[0];
  const std::int64_t outer = product(shape.first(axis));
  const std::int64_t inner = product(shape.subspan(axis + 1));
  const View indices = lowering.get_dense_view(instruction.inputs[1]);
  lowering.add_scatter(
      instruction,
      {View::dense(-1, DType::u8, {outer, shape[axis], inner}), indices.reshaped({indices.count()}),
       lowering.get_dense_view(instruction.inputs[2]).reshaped({outer, indices.count(), inner}),
       instruction.is(primitives::scatter_add) ? Op::add : instruction.function,
       get_scale(instruction)});
}

void lower_one_hot(Lowering& lowering, const Instruction& instruction) {
  const Value& output = lowering[instruction.outputs[0]];
  const DType dtype =
      output.shape.back() <= std::numeric_limits<std::int32_t>::max() ? DType::i32 : DType::i64;
  const Expr is_hot =
      apply(Op::equal,
            {make_cast(broadcast_indices(lowering, instruction.inputs[0], 1, output.shape), dtype),
             make_index(make_axis_view(output.shape, output.rank() - 1), dtype)});
  lowering.define(instruction.outputs[0], Formula{make_cast(is_hot, output.dtype), output.shape});
}

void add_check(Lowering& lowering, const Formula& checked, const Expr& has_failed,
               CheckError error) {
  if (product(checked.shape) == 0) return;
  Task task{checked.shape, static_cast<int>(checked.shape.size())};
  const Expr value = error.suffix.empty() ? make_i64(0) : make_cast(checked.expr, DType::i64);
  task.checks.push_back({has_failed, value, lowering.add_check_record(std::move(error))});
  lowering.add_step(std::move(task));
}

/// Checks indices into an axis of `size`, and counts them from 0. A run goes on after a failed
/// check, so an invalid index becomes 0.
Formula add_index_check(Lowering& lowering, const Instruction& instruction, ValueId id,
                        std::int64_t size, std::int64_t min_index) {
  const Formula input = lowering.get_formula(id);
  const bool is_unsigned = input.expr->dtype == DType::u64;
  Expr index = make_cast(input.expr, DType::i64);
  if (min_index < 0 && !is_unsigned)
    index = apply(Op::where, {apply(Op::less, {index, make_i64(0)}),
                              apply(Op::add, {index, make_i64(size)}), index});
  const Expr is_outside =
      apply(Op::less_equal, {make_cast(make_i64(size), DType::u64), make_cast(index, DType::u64)});
  add_check(lowering, input, is_outside,
            {ErrorCode::out_of_range, *instruction.error_context + ": index ",
             absl::StrCat(" is outside [", min_index, ", ", size, ")"), is_unsigned});
  return {apply(Op::where, {is_outside, make_i64(0), index}), input.shape};
}

/// `take_along_axis` and `scatter_along_axis`, whose axis follows their batch axes.
void lower_along_axis(Lowering& lowering, const Instruction& instruction) {
  const Sizes& shape = lowering[instruction.inputs[0]].shape;
  const auto axis = static_cast<int>(instruction.attributes[0]);
  if (shape[axis] == 0) return lower_on_host(lowering, instruction);  // That reports the error.
  const Formula indices =
      add_index_check(lowering, instruction, instruction.inputs[1], shape[axis], -shape[axis]);
  if (instruction.inputs.size() == 2) {
    Expression load = *make_load(lowering.get_view(instruction.inputs[0]));
    widen_footprint(load, axis).shape = indices.shape;
    load.scales = {std::exchange(load.view.strides[axis], 0)};
    load.view.shape = indices.shape;
    load.operands.push_back(indices.expr);
    return lowering.define(instruction.outputs[0],
                           Formula{make_expression(std::move(load)), indices.shape});
  }
  // Each element is a row of its own.
  View columns = View::dense(-1, DType::u8, shape);
  const Expr row =
      apply(Op::multiply, {indices.expr, make_i64(std::exchange(columns.strides[axis], 0))});
  columns.shape = indices.shape;
  const View offsets =
      lowering.materialize({apply(Op::add, {row, make_index(columns, DType::i64)}), indices.shape});
  lowering.add_scatter(
      instruction,
      {View::dense(-1, DType::u8, {1, product(shape), 1}), offsets.reshaped({offsets.count()}),
       lowering.get_dense_view(instruction.inputs[2]).reshaped({1, offsets.count(), 1}),
       instruction.op->attribute<bool>("add") ? Op::add : Op::copy, 1});
}

void lower_checked_divisor(Lowering& lowering, const Instruction& instruction) {
  const Formula divisor = lowering.get_formula(instruction.inputs[0]);
  add_check(
      lowering, divisor, apply(Op::equal, {divisor.expr, make_constant(0, divisor.expr->dtype)}),
      {ErrorCode::division_by_zero, *instruction.error_context + ": integer division by zero"});
  lowering.define(instruction.outputs[0], divisor);
}

void lower_require_finite(Lowering& lowering, const Instruction& instruction) {
  const Formula& input = lowering.get_formula(instruction.inputs[0]);
  const double limit = get_magnitude_limit(instruction);
  const Expr is_finite =
      apply(Op::less, {apply(Op::abs, {input.expr}), make_constant(limit, input.expr->dtype)});
  add_check(lowering, input, apply(Op::equal, {is_finite, make_constant(0, DType::boolean)}),
            {ErrorCode::not_finite,
             *instruction.error_context + " is NaN or infinite; nothing was changed"});
}

/// `generate_random_bits` as an expression.
Expr make_random_bits(const Expr& seed, const Expr& index) {
  const auto number = [](std::uint64_t value) { return make_constant(Tensor::scalar(value)); };
  const auto fold = [&](const Expr& x, int shift) {
    return apply(Op::bitwise_xor, {x, apply(Op::shift_right, {x, number(shift)})});
  };
  Expr bits = apply(Op::multiply, {apply(Op::add, {make_cast(index, DType::u64), number(1)}),
                                   number(0x9e3779b97f4a7c15)});
  bits = apply(Op::multiply, {fold(apply(Op::add, {seed, bits}), 30), number(0xbf58476d1ce4e5b9)});
  return fold(apply(Op::multiply, {fold(bits, 27), number(0x94d049bb133111eb)}), 31);
}

/// These ops bring host kernels, but are too common in training steps to wait for the host.
void lower_custom_call(Lowering& lowering, const Instruction& instruction) {
  const Node& op = *instruction.op;
  if (op.function->name == "take_along_axis" || op.function->name == "scatter_along_axis")
    return lower_along_axis(lowering, instruction);
  if (op.function->name != "draw" && op.function->name != "mix_key")
    return lower_on_host(lowering, instruction);
  const Expr first = lowering.get_formula(instruction.inputs[0]).expr;
  const Expr key =
      op.function->name == "mix_key"
          ? make_random_bits(first, lowering.get_formula(instruction.inputs[1]).expr)
          : make_random_bits(
                make_constant(Tensor::scalar(generate_random_bits(
                    op.attribute<std::int64_t>("seed"), op.attribute<std::int64_t>("stream")))),
                first);
  lowering.define(instruction.outputs[0],
                  lowering.materialize({key, lowering[instruction.outputs[0]].shape}));
}

}  // namespace

void lower_instruction(Lowering& lowering, const Instruction& instruction) {
  switch (instruction.primitive->opcode) {
    case Opcode::map: return lower_map(lowering, instruction);
    case Opcode::reduce: return lower_reduce(lowering, instruction);
    case Opcode::arg_reduce: return lower_arg_reduce(lowering, instruction);
    case Opcode::matmul:
    case Opcode::contract_leading_axes: return lower_matmul(lowering, instruction);
    case Opcode::concat: return lower_concat(lowering, instruction);
    case Opcode::pad_with_zeros: return lower_pad(lowering, instruction);
    case Opcode::gather: return lower_gather(lowering, instruction);
    case Opcode::scatter_add:
    case Opcode::scatter: return lower_scatter(lowering, instruction);
    case Opcode::one_hot: return lower_one_hot(lowering, instruction);
    case Opcode::iota: {
      const Value& output = lowering[instruction.outputs[0]];
      return lowering.define(
          instruction.outputs[0],
          Formula{make_index(View::dense(-1, DType::u8, output.shape), output.dtype),
                  output.shape});
    }
    case Opcode::checked_indices:
      return lowering.define(instruction.outputs[0],
                             add_index_check(lowering, instruction, instruction.inputs[0],
                                             instruction.attributes[0], instruction.attributes[1]));
    case Opcode::checked_divisor: return lower_checked_divisor(lowering, instruction);
    case Opcode::require_finite: return lower_require_finite(lowering, instruction);
    // Every store to a parameter depends on every check, so these need no step.
    case Opcode::commit:
    case Opcode::fence: return;
    case Opcode::conv:
    case Opcode::conv_input_gradient:
    case Opcode::conv_weight_gradient: return lower_convolution(lowering, instruction);
    case Opcode::pool: return lower_pool(lowering, instruction);
    case Opcode::attention:
    case Opcode::attention_gradient: return lower_attention(lowering, instruction);
    case Opcode::custom_call: return lower_custom_call(lowering, instruction);
    case Opcode::scan:
    case Opcode::while_loop:
    case Opcode::conditional: return lower_control_flow(lowering, instruction);
    default: return lower_on_host(lowering, instruction);
  }
}

}  // namespace gradgraph::engine::cuda
