#include "executor/ir/program.h"

#include <cstring>

namespace gradgraph::engine {
namespace {

bool is_same_value(const Value& a, const Value& b) {
  if (a.dtype != b.dtype || a.shape != b.shape || a.constant.defined() != b.constant.defined())
    return false;
  return !a.constant.defined() || std::memcmp(a.constant.data(), b.constant.data(), a.bytes()) == 0;
}

bool is_same_program(const Program& a, const Program& b) {
  return a.inputs == b.inputs && a.outputs == b.outputs &&
         std::ranges::equal(a.values, b.values, is_same_value) &&
         std::ranges::equal(a.instructions, b.instructions,
                            [](const Instruction& x, const Instruction& y) {
                              return x.outputs == y.outputs && is_structurally_equal(x, y);
                            });
}

}  // namespace

bool Instruction::contains(bool (*predicate)(const Instruction&)) const {
  const auto is_in_body = [&](const Program& body) {
    return std::ranges::any_of(body.instructions,
                               [&](const Instruction& inner) { return inner.contains(predicate); });
  };
  return predicate(*this) || (loop && std::ranges::any_of(loop->bodies, is_in_body));
}

ValueId Program::add_value(DType dtype, Sizes shape) {
  values.push_back({dtype, std::move(shape)});
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Program::add_input(DType dtype, Sizes shape) {
  return inputs.emplace_back(add_value(dtype, std::move(shape)));
}

void Program::append(Instruction instruction) {
  for (const ValueId output : instruction.outputs)
    values[output].producer = static_cast<int>(instructions.size());
  instructions.push_back(std::move(instruction));
}

const Instruction* Program::find_producer(ValueId id, const Primitive& primitive) const {
  const int index = values[id].producer;
  return index >= 0 && instructions[index].is(primitive) ? &instructions[index] : nullptr;
}

std::vector<int> Program::count_uses() const {
  std::vector<int> counts(values.size());
  for (const Instruction& instruction : instructions) {
    for (const ValueId input : instruction.inputs) ++counts[input];
  }
  for (const ValueId output : outputs) ++counts[output];
  return counts;
}

bool is_structurally_equal(const Instruction& a, const Instruction& b) {
  if (a.primitive != b.primitive || a.inputs != b.inputs || a.attributes != b.attributes ||
      a.function != b.function)
    return false;
  if (a.op) return a.op->function == b.op->function && a.op->attributes == b.op->attributes;
  return a.loop == b.loop ||
         (a.loop->count == b.loop->count && a.loop->carries == b.loop->carries &&
          a.loop->reverse == b.loop->reverse && a.loop->input_axes == b.loop->input_axes &&
          std::ranges::equal(a.loop->bodies, b.loop->bodies, is_same_program));
}

Tensor make_identity(ElementwiseOp function, DType dtype) {
  const bool is_maximum = function == ElementwiseOp::maximum;
  if (function == ElementwiseOp::add || (is_maximum && dtype == DType::boolean))
    return Tensor::zeros({}, dtype);
  if (function == ElementwiseOp::multiply) return Tensor::ones({}, dtype);
  const double infinity = std::numeric_limits<double>::infinity();
  return Tensor::full({}, is_maximum ? -infinity : infinity, dtype);
}

}  // namespace gradgraph::engine
