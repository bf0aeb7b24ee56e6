// Adding instructions to a program, and rewriting one.
#pragma once

#include <absl/functional/function_ref.h>

#include "base/hash_map.h"
#include "executor/ir/hash_index.h"
#include "executor/ir/primitive.h"

namespace gradgraph::engine {

/// Merges equal instructions and small constants, and collapses chains of views.
class Builder {
 public:
  explicit Builder(Program& program, std::size_t expected_instructions = 0)
      : program_(program), instructions_(expected_instructions) {}

  const Program& program() const { return program_; }
  const Value& operator[](ValueId id) const { return program_[id]; }

  /// Appends an instruction with new outputs of these types, or returns the outputs of an equal
  /// one.
  ValueIds add(Instruction instruction, absl::Span<const Value> outputs);
  ValueId add(Instruction instruction, DType dtype, Sizes shape);
  /// The same for an instruction that has its outputs already.
  ValueIds add_existing(Instruction instruction);

  ValueId constant(const Tensor& tensor);
  ValueId scalar(double value, DType dtype);
  ValueId zeros(DType dtype, const Sizes& shape) { return broadcast(scalar(0, dtype), shape); }
  /// The value of all elements of `id`, if it is a floating-point scalar constant or a broadcast of
  /// one.
  std::optional<double> get_uniform_value(ValueId id) const;

  ValueId reshape(ValueId x, const Sizes& shape);
  ValueId broadcast(ValueId x, const Sizes& shape);
  /// x gets leading axes of size 1 if `order` is longer than its rank.
  ValueId transpose(ValueId x, const Sizes& order);

  Sizes get_broadcast_shape(const ValueIds& inputs) const;
  /// The dtype defaults to the last input's.
  ValueId map(ElementwiseOp function, const ValueIds& inputs,
              std::optional<DType> dtype = std::nullopt);
  ValueId cast(ValueId x, DType dtype);
  ValueId reduce(ElementwiseOp function, ValueId x, const Sizes& shape);

 private:
  Instruction* find_equal(const Instruction& instruction, absl::Span<const Value> outputs);

  Program& program_;
  /// Instruction indices by hash. Of two that collide, the second is never reused.
  HashIndex instructions_;
  HashMap<std::string, ValueId> constants_;
};

/// Rebuilds the program. `rule` receives each instruction with its inputs remapped, and returns the
/// values that replace its outputs, or nullopt to keep it.
void rewrite(Program& program,
             absl::FunctionRef<std::optional<ValueIds>(Builder&, const Instruction&)> rule);

}  // namespace gradgraph::engine
