#include "executor/backends/cuda/lowering/lowering.h"

#include <numeric>
#include <ranges>

#include "base/memory.h"

namespace gradgraph::engine::cuda {
namespace {

/// Larger expressions are stored, which bounds the work of applying a view to one.
constexpr int max_inlined_cost = 160;
/// From this size on, a value leaves the L2 cache, so recomputing it is faster than storing it.
constexpr std::int64_t min_uncached_elements = 1 << 20;
constexpr int max_recomputed_cost = 24;
constexpr int max_trivial_cost = 3;

/// A reduction of at least this length into few outputs is done in two stages, for parallelism.
constexpr std::int64_t min_two_stage_length = 2048;
constexpr std::int64_t max_chunk_count = 1024;
constexpr std::int64_t max_partial_results = 1 << 21;

bool reads_from_memory(const Instruction& instruction, std::size_t input) {
  switch (instruction.primitive->opcode) {
    case Opcode::map:
    case Opcode::reduce:
    case Opcode::concat:
    case Opcode::pad_with_zeros:
    case Opcode::one_hot:
    case Opcode::checked_indices:
    case Opcode::checked_divisor:
    case Opcode::require_finite: return false;
    case Opcode::gather: return input == 0;
    case Opcode::scatter:
    case Opcode::scatter_add: return input == 2;
    case Opcode::scan:
    case Opcode::while_loop: return input >= instruction.loop->carries;
    default: return true;
  }
}

bool is_scatter(const Instruction& instruction) {
  return instruction.is(primitives::scatter) || instruction.is(primitives::scatter_add);
}

/// A number of chunks near `limit` for an axis. Powers of two come first, since a kernel's tile
/// must divide the chunk counts of all its reductions. It need not divide `size`.
std::int64_t choose_chunk_count(std::int64_t size, std::int64_t limit) {
  const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(limit)));
  if (4 * std::gcd(size, power) > limit) return std::gcd(size, power);
  for (std::int64_t count = limit; 4 * count > limit; --count) {
    if (size % count == 0) return count;
  }
  return divide_up(size, divide_up(size, limit));
}

/// Moves about `limit` chunks of the reduced axes in front of the `output_rank` output axes.
/// Returns the formula, and how many axes count the chunks.
std::pair<Formula, int> split_into_chunks(Formula formula, int output_rank, std::int64_t limit,
                                          const Expr& identity) {
  int axis = output_rank;
  for (; formula.shape[axis] <= limit; ++axis) limit /= formula.shape[axis];
  const std::int64_t count = choose_chunk_count(formula.shape[axis], limit);
  formula = pad_axis(formula, axis, 0, round_up(formula.shape[axis], count), identity);
  Sizes shape = formula.shape;
  shape[axis] /= count;
  shape.insert(shape.begin() + axis, count);
  Sizes order = get_identity_order(static_cast<int>(shape.size()));
  std::rotate(order.begin(), order.begin() + output_rank, order.begin() + axis + 1);
  return {transpose(try_reshape(formula, shape).value_or(formula), order), axis + 1 - output_rank};
}

}  // namespace

Steps Lowering::lower(LoweringContext& context, const Program& program,
                      std::span<const View> inputs, std::span<const View> destinations) {
  Lowering lowering(context, program);
  for (std::size_t i = 0; i < inputs.size(); ++i) lowering.define(program.inputs[i], inputs[i]);
  lowering.analyze_uses();
  lowering.find_in_place_scatters(destinations);
  for (const Instruction& instruction : program.instructions) {
    lowering.is_after_commit_ |= instruction.is(primitives::commit);
    const auto is_empty = [&](ValueId id) { return program[id].count() == 0; };
    if (!instruction.outputs.empty() && std::ranges::all_of(instruction.outputs, is_empty)) {
      for (const ValueId id : instruction.outputs)
        lowering.define(id, lowering.allocate(program[id].dtype, program[id].shape));
    } else if (instruction.primitive->view != nullptr) {
      lowering.lower_view(instruction);
    } else {
      lower_instruction(lowering, instruction);
    }
  }
  lowering.assign_outputs(destinations);
  return std::move(lowering.steps_);
}

void Lowering::analyze_uses() {
  reader_counts_.resize(values_.size());
  needs_memory_.resize(values_.size());
  for (const ValueId output : program_.outputs) ++reader_counts_[output];
  for (const Instruction& instruction : std::views::reverse(program_.instructions)) {
    const bool is_view = instruction.primitive->view != nullptr;
    for (std::size_t i = 0; i < instruction.inputs.size(); ++i) {
      const ValueId input = instruction.inputs[i];
      reader_counts_[input] = std::min(
          2, reader_counts_[input] + (is_view ? reader_counts_[instruction.outputs[0]] : 1));
      if (is_view ? needs_memory_[instruction.outputs[0]] : reads_from_memory(instruction, i))
        needs_memory_[input] = true;
    }
  }
}

void Lowering::find_in_place_scatters(std::span<const View> destinations) {
  for (std::size_t i = 0; i < destinations.size(); ++i) {
    ValueIds chain;
    ValueId id = program_.outputs[i];
    for (; program_[id].producer >= 0 && reader_counts_[id] == 1 &&
           is_scatter(program_.instructions[program_[id].producer]);
         id = program_.instructions[program_[id].producer].inputs[0])
      chain.push_back(id);
    if (values_[id].expr && values_[id].expr->view == destinations[i] && destinations[i].is_dense())
      in_place_results_.insert(chain.begin(), chain.end());
  }
}

void Lowering::lower_view(const Instruction& instruction) {
  const ValueId input = instruction.inputs[0];
  const ValueId output = instruction.outputs[0];
  const Sizes& shape = program_[output].shape;
  if (instruction.is(primitives::broadcast)) {
    values_[output] = {get_broadcast(input, shape), shape};
    return;
  }
  const Expr expr = transform_views(get_formula(input).expr, [&](const View& view) {
    return instruction.primitive->view(instruction, view, shape);
  });
  values_[output] = {expr ? expr : make_load(get_dense_view(input).reshaped(shape)), shape};
}

const Formula& Lowering::get_formula(ValueId id) {
  if (values_[id].expr) return values_[id];
  const Value& value = program_[id];
  if (value.count() == 1) return values_[id] = {make_constant(value.constant), value.shape};
  const auto [entry, added] = context_.constant_buffers.try_emplace(value.constant.data());
  if (added || context_.resources.buffers[entry->second].bytes < value.bytes())
    entry->second = context_.resources.add_buffer(
        {.kind = BufferKind::constant, .bytes = value.bytes(), .constant = value.constant});
  define(id, View::dense(entry->second, value.dtype, value.shape));
  return values_[id];
}

Expr Lowering::get_broadcast(ValueId id, const Sizes& shape, int max_cost) {
  if (get_formula(id).expr->cost > max_cost && program_[id].count() < product(shape)) get_view(id);
  return broadcast(values_[id], shape);
}

View Lowering::get_view(ValueId id) {
  if (!get_formula(id).expr->is_plain_load()) define(id, materialize(values_[id]));
  return values_[id].expr->view;
}

bool Lowering::is_worth_inlining(ValueId id, const Formula& formula) const {
  const int cost = formula.expr->cost;
  if (needs_memory_[id] || cost > max_inlined_cost) return false;
  if (reader_counts_[id] <= 1) return true;
  const Value& value = program_[id];
  if (cost > (value.count() >= min_uncached_elements ? max_recomputed_cost : max_trivial_cost))
    return false;
  HashSet<View> loads;
  std::int64_t loaded_bytes = 0;
  visit_nodes(formula.expr, [&](const Expr& node) {
    if (node->kind == ExpressionKind::load && loads.insert(node->view).second)
      loaded_bytes += count_addressed_bytes(node->view);
    return true;
  });
  return 4 * loaded_bytes <= 5 * value.bytes();
}

void Lowering::define(ValueId id, Formula formula) {
  // All readers must see the same value: x - max(x) is not 0 if only one rounds x.
  const ElementwiseOp op = formula.expr->op;
  if (reader_counts_[id] > 1 &&
      (op == ElementwiseOp::multiply || op == ElementwiseOp::multiply_or_zero)) {
    Expression rounded = *formula.expr;
    rounded.is_rounded = true;
    formula.expr = make_expression(std::move(rounded));
  }
  values_[id] = std::move(formula);
  if (!is_worth_inlining(id, values_[id])) get_view(id);
}

View Lowering::allocate(DType dtype, const Sizes& shape) {
  return View::dense(context_.resources.add_buffer({.bytes = product(shape) * size_of(dtype)}),
                     dtype, shape);
}

View Lowering::materialize(const Formula& formula) {
  View view = allocate(formula.expr->dtype, formula.shape);
  add_store(view, formula.expr);
  return view;
}

View Lowering::make_dense(const View& view) {
  if (view.is_dense()) return view;
  const auto [entry, added] = dense_copies_.try_emplace(view);
  if (added) entry->second = materialize({make_load(view), view.shape});
  return entry->second;
}

void Lowering::add_store(const View& destination, Expr value) {
  if (destination.count() == 0) return;
  Task task{destination.shape, destination.rank()};
  task.stores.push_back({destination, std::move(value)});
  add_step(std::move(task));
}

Formula Lowering::add_reduction(ElementwiseOp op, const Formula& operand, const Sizes& shape,
                                bool is_matmul) {
  const DType dtype = operand.expr->dtype;
  const Expr identity = make_constant(make_identity(op, dtype));
  if (product(operand.shape) == 0) return {identity, shape};
  if (operand.shape == shape) return operand;
  Sizes order = get_identity_order(static_cast<int>(shape.size()));
  const auto reduced = std::ranges::stable_partition(
      order, [&](std::int64_t axis) { return shape[axis] == operand.shape[axis]; });
  const auto output_rank = static_cast<int>(order.size() - reduced.size());
  Formula formula = transpose(operand, order);

  const auto store_reduction = [&](const Formula& source, int rank) {
    Sizes result_shape = source.shape;
    std::fill(result_shape.begin() + rank, result_shape.end(), 1);
    const View result = allocate(dtype, result_shape);
    Task task{source.shape, rank};
    task.stores.push_back(
        {result.broadcast(source.shape),
         make_expression({ExpressionKind::reduction, dtype, op, std::vector{source.expr}})});
    add_step(std::move(task));
    return result.reshaped(Sizes(source.shape.begin(), source.shape.begin() + rank));
  };
  // One block reduces a contiguous row efficiently, but needs several adjacent columns.
  const std::int64_t output_count = product(shape);
  const std::int64_t length = product(operand.shape) / output_count;
  const bool is_row = !is_matmul && shape.back() != operand.shape.back();
  if (length >= min_two_stage_length && output_count <= (is_row      ? 256
                                                         : is_matmul ? 1 << 16
                                                                     : 1 << 13)) {
    const std::int64_t limit = std::min(
        {max_chunk_count, length / (is_matmul ? 64 : 16), max_partial_results / output_count});
    const auto [chunked, chunk_rank] = split_into_chunks(formula, output_rank, limit, identity);
    const View partial = store_reduction(chunked, chunk_rank + output_rank);
    Sizes outputs_first = get_identity_order(partial.rank());
    std::ranges::rotate(outputs_first, outputs_first.begin() + chunk_rank);
    formula = transpose({make_load(partial), partial.shape}, outputs_first);
  }
  return {make_load(store_reduction(formula, output_rank).reshaped(shape)), shape};
}

void Lowering::add_step(Step step) {
  if (auto* task = std::get_if<Task>(&step)) task->is_update = is_after_commit_;
  steps_.push_back(std::move(step));
}

int Lowering::add_check_record(CheckError error) {
  Resources& resources = context_.resources;
  resources.checks.push_back(std::move(error));
  return resources.add_buffer(
      {.kind = BufferKind::check_record, .index = static_cast<int>(resources.checks.size() - 1)});
}

bool Lowering::add_library_call(std::string name, std::optional<LibraryCall> call,
                                std::vector<View> reads, std::vector<View> writes) {
  if (!call) return false;
  writes.push_back(allocate(DType::u8, {call->workspace_bytes}));
  add_step(Call{std::move(name), std::move(call->name), std::move(reads), std::move(writes),
                std::move(call->operation)});
  return true;
}

void Lowering::add_scatter(const Instruction& instruction, Scatter scatter) {
  const ValueId base = instruction.inputs[0];
  const ValueId result = instruction.outputs[0];
  const bool is_deferred = in_place_results_.contains(result);
  const int producer = program_[base].producer;
  const bool is_chained =
      producer >= 0 && reader_counts_[base] == 1 && is_scatter(program_.instructions[producer]);
  const View table = is_deferred || is_chained ? get_view(base) : materialize(get_formula(base));
  define(result, table);
  if (scatter.updates.count() == 0) return;
  scatter.table = table.reshaped(scatter.table.shape);
  if (!is_deferred) return add_step(std::move(scatter));
  // An input may be overwritten by then.
  for (View* view : {&scatter.indices, &scatter.updates}) {
    const auto is_same_buffer = [&](ValueId input) {
      return values_[input].expr->view.buffer == view->buffer;
    };
    if (std::ranges::any_of(program_.inputs, is_same_buffer))
      *view = materialize({make_load(*view), view->shape});
  }
  deferred_scatters_.push_back(std::move(scatter));
}

/// The outputs are assigned simultaneously: one that reads a destination goes through a temporary,
/// which merging the tasks later removes where that is safe.
void Lowering::assign_outputs(std::span<const View> destinations) {
  HashSet<int> overwritten;
  for (const View& destination : destinations) overwritten.insert(destination.buffer);
  const auto is_parameter = [&](const View& view) {
    return context_.resources.buffers[view.buffer].kind == BufferKind::parameter;
  };
  std::vector<Task::Store> stores;
  for (std::size_t i = 0; i < destinations.size(); ++i) {
    const Formula& formula = get_formula(program_.outputs[i]);
    if (formula.expr->is_plain_load() && formula.expr->view == destinations[i]) continue;
    is_after_commit_ = is_parameter(destinations[i]);
    bool reads_destination = false;
    visit_nodes(formula.expr, [&](const Expr& node) {
      reads_destination |=
          node->kind == ExpressionKind::load && overwritten.contains(node->view.buffer);
      return true;
    });
    stores.push_back(
        {destinations[i], reads_destination ? make_load(materialize(formula)) : formula.expr});
  }
  for (const auto& [destination, value] : stores) {
    is_after_commit_ = is_parameter(destination);
    add_store(destination, value);
  }
  for (Scatter& scatter : deferred_scatters_) add_step(std::move(scatter));
}

}  // namespace gradgraph::engine::cuda
