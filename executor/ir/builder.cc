#include "executor/ir/builder.h"

#include <absl/hash/hash.h>

#include <numeric>

#include "base/fail.h"
#include "executor/ir/dead_code.h"

namespace gradgraph::engine {
namespace {

constexpr std::int64_t max_merged_constant_bytes = 256;  // Bytes.

}  // namespace

Instruction* Builder::find_equal(const Instruction& instruction, absl::Span<const Value> outputs) {
  const std::size_t hash = absl::HashOf(
      instruction.primitive, instruction.inputs, instruction.attributes, instruction.function,
      instruction.op ? instruction.op->function : nullptr, outputs.size(),
      outputs.empty() ? Sizes() : outputs[0].shape, outputs.empty() ? DType() : outputs[0].dtype);
  const auto next = static_cast<int>(program_.instructions.size());
  const int first = instructions_.find_or_add(hash, next);
  if (first == next) return nullptr;
  Instruction& existing = program_.instructions[first];
  const auto has_type = [&](ValueId id, const Value& expected) {
    return program_[id].dtype == expected.dtype && program_[id].shape == expected.shape;
  };
  return is_structurally_equal(existing, instruction) &&
                 std::ranges::equal(existing.outputs, outputs, has_type)
             ? &existing
             : nullptr;
}

ValueIds Builder::add(Instruction instruction, absl::Span<const Value> outputs) {
  if (const Instruction* existing = find_equal(instruction, outputs)) return existing->outputs;
  instruction.outputs.clear();
  for (const Value& output : outputs)
    instruction.outputs.push_back(program_.add_value(output.dtype, output.shape));
  program_.append(std::move(instruction));
  return program_.instructions.back().outputs;
}

ValueId Builder::add(Instruction instruction, DType dtype, Sizes shape) {
  return add(std::move(instruction), {Value{dtype, std::move(shape)}})[0];
}

ValueIds Builder::add_existing(Instruction instruction) {
  absl::InlinedVector<Value, 1> outputs;
  for (const ValueId output : instruction.outputs) outputs.push_back(program_[output]);
  if (const Instruction* existing = find_equal(instruction, outputs)) return existing->outputs;
  program_.append(std::move(instruction));
  return program_.instructions.back().outputs;
}

ValueId Builder::constant(const Tensor& tensor) {
  const auto next = static_cast<ValueId>(program_.values.size());
  Sizes shape = to_sizes(tensor.shape());
  if (tensor.byte_count() <= max_merged_constant_bytes) {
    std::string key(static_cast<const char*>(tensor.data()), tensor.byte_count());
    absl::StrAppend(&key, ":", static_cast<int>(tensor.dtype()), ":", absl::StrJoin(shape, ","));
    if (const auto [entry, added] = constants_.try_emplace(std::move(key), next); !added)
      return entry->second;
  }
  program_.values.push_back(
      {.dtype = tensor.dtype(), .shape = std::move(shape), .constant = tensor});
  return next;
}

ValueId Builder::scalar(double value, DType dtype) {
  return constant(Tensor::full({}, value, dtype));
}

std::optional<double> Builder::get_uniform_value(ValueId id) const {
  for (const Primitive* view : {&primitives::broadcast, &primitives::reshape}) {
    if (const Instruction* producer = program_.find_producer(id, *view)) id = producer->inputs[0];
  }
  const Value& value = program_[id];
  if (!value.constant.defined() || value.count() != 1 || !is_floating(value.dtype))
    return std::nullopt;
  return value.constant.item<double>();
}

ValueId Builder::reshape(ValueId x, const Sizes& shape) {
  if (const Instruction* inner = program_.find_producer(x, primitives::reshape))
    x = inner->inputs[0];
  if (program_[x].shape == shape) return x;
  if (const Instruction* inner = program_.find_producer(x, primitives::broadcast);
      inner && program_[inner->inputs[0]].count() == 1) {
    return broadcast(reshape(inner->inputs[0], {}), shape);
  }
  return add({&primitives::reshape, {x}}, program_[x].dtype, shape);
}

ValueId Builder::broadcast(ValueId x, const Sizes& shape) {
  if (const Instruction* inner = program_.find_producer(x, primitives::broadcast))
    x = inner->inputs[0];
  if (expand_to_rank(program_[x].shape, shape.size()) == shape) return reshape(x, shape);
  return add({&primitives::broadcast, {x}}, program_[x].dtype, shape);
}

ValueId Builder::transpose(ValueId x, const Sizes& order) {
  const Sizes shape = expand_to_rank(program_[x].shape, order.size());
  const Sizes result = permute(shape, order);
  if (const Instruction* inner = program_.find_producer(x, primitives::broadcast))
    return broadcast(transpose(inner->inputs[0], order), result);
  x = reshape(x, shape);
  if (const Instruction* inner = program_.find_producer(x, primitives::transpose))
    return transpose(inner->inputs[0], permute(inner->attributes, order));
  Sizes non_unit_axes;
  std::ranges::copy_if(order, std::back_inserter(non_unit_axes),
                       [&](std::int64_t axis) { return shape[axis] != 1; });
  if (std::ranges::is_sorted(non_unit_axes)) return reshape(x, result);
  return add({.primitive = &primitives::transpose, .inputs = {x}, .attributes = order},
             program_[x].dtype, result);
}

Sizes Builder::get_broadcast_shape(const ValueIds& inputs) const {
  Sizes shape;
  for (const ValueId input : inputs) {
    const Sizes& other = program_[input].shape;
    shape = expand_to_rank(shape, std::max(shape.size(), other.size()));
    for (std::size_t i = 0; i < other.size(); ++i) {
      if (other[i] != 1) shape[shape.size() - other.size() + i] = other[i];
    }
  }
  return shape;
}

ValueId Builder::map(ElementwiseOp function, const ValueIds& inputs, std::optional<DType> dtype) {
  return add({.primitive = &primitives::map, .inputs = inputs, .function = function},
             dtype.value_or(program_[inputs.back()].dtype), get_broadcast_shape(inputs));
}

ValueId Builder::cast(ValueId x, DType dtype) {
  return program_[x].dtype == dtype ? x : map(ElementwiseOp::cast, {x}, dtype);
}

ValueId Builder::reduce(ElementwiseOp function, ValueId x, const Sizes& shape) {
  if (program_[x].shape == shape) return x;
  return add({.primitive = &primitives::reduce, .inputs = {x}, .function = function},
             program_[x].dtype, shape);
}

void rewrite(Program& program,
             absl::FunctionRef<std::optional<ValueIds>(Builder&, const Instruction&)> rule) {
  std::deque<Instruction> pending = std::exchange(program.instructions, {});
  std::vector<ValueId> current(program.values.size());
  std::iota(current.begin(), current.end(), 0);
  Builder builder(program, pending.size());
  for (; !pending.empty(); pending.pop_front()) {
    Instruction& instruction = pending.front();
    for (ValueId& input : instruction.inputs) input = current[input];
    const ValueIds outputs = instruction.outputs;
    std::optional<ValueIds> replacements = rule(builder, instruction);
    if (!replacements) replacements = builder.add_existing(std::move(instruction));
    for (std::size_t i = 0; i < outputs.size(); ++i) current[outputs[i]] = (*replacements)[i];
  }
  for (ValueId& output : program.outputs) output = current[output];
  remove_dead_code(program);
}

}  // namespace gradgraph::engine
