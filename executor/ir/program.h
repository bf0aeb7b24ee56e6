// The executor's intermediate representation (IR): primitives on values of static shape.
#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "executor/ir/elementwise_op.h"
#include "executor/ir/view.h"
#include "graph/node.h"

namespace gradgraph::engine {

struct Loop;
struct Primitive;

using ValueId = int;
using ValueIds = absl::InlinedVector<ValueId, 4>;

/// Dense and row-major in memory, unless a view primitive makes it.
struct Value {
  DType dtype = DType::f32;
  Sizes shape;
  /// Its index in `Program::instructions`, or -1 for inputs and constants.
  int producer = -1;
  Tensor constant{};

  int rank() const { return static_cast<int>(shape.size()); }
  std::int64_t count() const { return product(shape); }
  std::int64_t bytes() const { return count() * size_of(dtype); }
};

struct Instruction {
  const Primitive* primitive = nullptr;
  ValueIds inputs;
  /// One without outputs is kept for its effect.
  ValueIds outputs{};
  /// Their meaning is given with each primitive.
  Sizes attributes{};
  /// What a map applies or a reduction combines with.
  ElementwiseOp function = ElementwiseOp::none;
  std::shared_ptr<const Loop> loop{};
  /// The function and the attributes of the op of a `custom_call`.
  std::shared_ptr<const Node> op{};
  /// Set only if the instruction can fail: the prefix of its error messages.
  std::shared_ptr<const std::string> error_context{};

  bool is(const Primitive& other) const { return primitive == &other; }
  /// Whether it, or an instruction in its bodies at any depth, satisfies `predicate`.
  bool contains(bool (*predicate)(const Instruction&)) const;
};

/// In SSA form: each value is defined once, before its uses.
struct Program {
  const Value& operator[](ValueId id) const { return values[id]; }
  ValueId add_value(DType dtype, Sizes shape);
  ValueId add_input(DType dtype, Sizes shape);
  void append(Instruction instruction);
  /// The instruction that computes `id`, if there is one and it is of this primitive.
  const Instruction* find_producer(ValueId id, const Primitive& primitive) const;
  /// For each value, its number of uses as an instruction input or a program output.
  std::vector<int> count_uses() const;

  std::deque<Value> values;
  std::deque<Instruction> instructions;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  /// The number of trailing outputs that are new values of parameters.
  std::size_t update_count = 0;
};

/// The axis value of an operand that every part of a split, or every iteration of a loop, accesses
/// in full.
inline constexpr int unsplit_axis = -1;

/// A body that runs `count` times, on successive parts of some operands.
struct Loop {
  /// A second body runs a shorter last iteration, or is the false branch of a conditional.
  std::vector<Program> bodies;
  std::int64_t count = 0;
  /// For each input and output, the axis that is split over the iterations, or `unsplit_axis`.
  std::vector<int> input_axes{};
  std::vector<int> output_axes{};

  /// Scans and while loops only: the number of leading inputs and outputs that are loop-carried.
  /// The body's other split operands lack the split axis.
  std::size_t carries = 0;
  bool reverse = false;

  /// Tile loops only. An unsplit output holds one row of partial results for each thread or each
  /// segment. The body takes that row as an extra input, and returns it combined with the tile's
  /// result. If each thread has only one tile, there is no such input.
  int threads = 1;
  std::int64_t segments = 1;
  /// For each `unsplit_axis` output, the function that combines partial results.
  std::vector<ElementwiseOp> combiners{};

  bool accumulates() const { return count > threads; }
};

/// Whether the two compute the same outputs from the same inputs, instruction by instruction.
bool is_structurally_equal(const Instruction& a, const Instruction& b);

inline TensorType get_type(const Value& value) {
  return {value.dtype, Integers(value.shape.begin(), value.shape.end())};
}

/// Kernels take untyped mutable pointers, also for what they only read.
inline std::byte* get_address(const Tensor& tensor) {
  return static_cast<std::byte*>(const_cast<void*>(tensor.data()));
}

/// The result of reducing no elements with `function`.
Tensor make_identity(ElementwiseOp function, DType dtype);

}  // namespace gradgraph::engine
