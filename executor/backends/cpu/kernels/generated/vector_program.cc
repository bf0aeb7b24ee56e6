#include "executor/backends/cpu/kernels/generated/vector_program.h"

#include <cmath>

#include "base/hash_map.h"
#include "executor/backends/cpu/kernels/simd/targets.h"
// After the targets.
#include "executor/backends/cpu/kernels/simd/arithmetic-inl.h"

namespace gradgraph::engine::generated {
namespace {

/// A symbolic vector or mask: an instruction of a program, or else a constant.
struct Traced {
  VectorProgram* program = nullptr;
  int index = -1;
  double constant = 0;
};

Traced make_constant(double value) { return {.constant = value}; }

int find_or_add_constant(VectorProgram& program, double value) {
  const auto found = std::ranges::find_if(program, [&](const VectorInstruction& instruction) {
    return instruction.op == Operation::constant && instruction.constant == value &&
           std::signbit(instruction.constant) == std::signbit(value);
  });
  const auto index = static_cast<int>(found - program.begin());
  if (found == program.end()) program.push_back({.op = Operation::constant, .constant = value});
  return index;
}

/// At least one operand is not a constant.
Traced record(Operation op, std::initializer_list<Traced> operands) {
  VectorProgram* program = nullptr;
  for (const Traced& operand : operands) program = operand.program ? operand.program : program;
  VectorInstruction instruction{op};
  for (const Traced& operand : operands) {
    instruction.operands.push_back(
        operand.program ? operand.index : find_or_add_constant(*program, operand.constant));
  }
  program->push_back(std::move(instruction));
  return {program, static_cast<int>(program->size() - 1)};
}

// The operations of Highway that arithmetic-inl.h uses, as x86 defines them.
// NOLINTBEGIN(readability-identifier-naming)
Traced Add(Traced a, Traced b) { return record(Operation::add, {a, b}); }
Traced Sub(Traced a, Traced b) { return record(Operation::subtract, {a, b}); }
Traced Mul(Traced a, Traced b) { return record(Operation::multiply, {a, b}); }
Traced Div(Traced a, Traced b) { return record(Operation::divide, {a, b}); }
Traced Sqrt(Traced x) { return record(Operation::sqrt, {x}); }
Traced Max(Traced a, Traced b) { return record(Operation::maximum, {a, b}); }
Traced Min(Traced a, Traced b) { return record(Operation::minimum, {a, b}); }
Traced Abs(Traced x) { return record(Operation::bit_and_not, {make_constant(-0.0), x}); }
Traced Neg(Traced x) { return record(Operation::bit_xor, {make_constant(-0.0), x}); }
Traced MulAdd(Traced a, Traced b, Traced c) { return record(Operation::multiply_add, {a, b, c}); }
Traced MulSub(Traced a, Traced b, Traced c) {
  return record(Operation::multiply_subtract, {a, b, c});
}
Traced NegMulAdd(Traced a, Traced b, Traced c) {
  return record(Operation::negated_multiply_add, {a, b, c});
}
Traced Eq(Traced a, Traced b) { return record(Operation::equal, {a, b}); }
Traced Lt(Traced a, Traced b) { return record(Operation::less, {a, b}); }
Traced Gt(Traced a, Traced b) { return record(Operation::less, {b, a}); }
Traced Le(Traced a, Traced b) { return record(Operation::less_equal, {a, b}); }
Traced IsNaN(Traced x) { return record(Operation::unordered, {x, x}); }
/// Only for an equality that has no other use.
Traced Not(Traced mask) {
  (*mask.program)[mask.index].op = Operation::not_equal;
  return mask;
}
Traced IfThenElse(Traced mask, Traced a, Traced b) {
  return record(Operation::select, {mask, a, b});
}
Traced IfVecThenElse(Traced mask, Traced a, Traced b) { return IfThenElse(mask, a, b); }
Traced IfThenElseZero(Traced mask, Traced x) { return record(Operation::bit_and, {mask, x}); }
Traced IfThenZeroElse(Traced mask, Traced x) { return record(Operation::bit_and_not, {mask, x}); }
// NOLINTEND(readability-identifier-naming)

Traced convert_mask_to_vector(Traced mask) { return mask; }

}  // namespace
}  // namespace gradgraph::engine::generated

template <>
gradgraph::engine::generated::Traced gradgraph::engine::simd::HWY_NAMESPACE::splat(double value) {
  return generated::make_constant(value);
}

namespace gradgraph::engine::generated {
namespace {

struct TracingTable {
  template <std::size_t Arity, auto = 0, class Body>
  void define(ElementwiseOp op, Body) {
    functions[op] = [](const Traced* operands) {
      return [&]<std::size_t... I>(std::index_sequence<I...>) {
        return Body()(operands[I]...);
      }(std::make_index_sequence<Arity>());
    };
  }

  HashMap<ElementwiseOp, Traced (*)(const Traced* operands)> functions;
};

const TracingTable& get_tracing_table() {
  static const TracingTable* const instance = [] {
    auto* table = new TracingTable;
    simd::HWY_NAMESPACE::define_arithmetic<Traced>(*table);
    return table;
  }();
  return *instance;
}

}  // namespace

bool is_traceable(ElementwiseOp function) {
  return get_tracing_table().functions.contains(function);
}

VectorProgram trace_chain(const MapChain& chain) {
  VectorProgram program;
  std::vector<Traced> values;
  for (int input = 0; input < chain.input_count; ++input) {
    program.push_back({.op = Operation::load, .input = input});
    values.push_back({&program, input});
  }
  for (const ChainNode& node : chain.nodes) {
    absl::InlinedVector<Traced, 3> operands;
    for (const int operand : node.operands) operands.push_back(values[operand]);
    values.push_back(get_tracing_table().functions.at(node.function)(operands.data()));
  }
  return program;
}

}  // namespace gradgraph::engine::generated
