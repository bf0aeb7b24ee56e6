// Which instructions generated code can compute, and at what cost.
#pragma once

#include <optional>

#include "executor/ir/primitive.h"

namespace gradgraph::engine {

/// In a loop nest, longer axes become loops.
inline constexpr std::int64_t max_unrolled_size = 16;
/// The longest chain of instructions in generated code, which bounds the recursion of lowering.
inline constexpr int max_unrolled_depth = 400;

/// The shape over which an instruction iterates: a reduction's input, or else its output.
const Sizes& get_iteration_shape(const Program& program, const Instruction& instruction);
/// The sizes above `max_unrolled_size`, in order.
Sizes get_long_sizes(const Sizes& shape);

/// The float dtype in which the instruction computes, or bool if it has only bools. Empty if
/// generated code cannot compute it, or it is too large to unroll for each of `point_count` loop
/// indices.
std::optional<DType> find_unrolled_dtype(const Program& program, const Instruction& instruction,
                                         std::int64_t point_count);

/// The axis of the iteration shape that `axis` of an input follows index by index, if there is one.
std::optional<int> find_aligned_axis(const Program& program, const Instruction& instruction,
                                     std::size_t input, int axis);
/// The axis of `to` that has the size and the row-major stride of `axis` of `from`.
std::optional<int> find_reshaped_axis(const Sizes& from, int axis, const Sizes& to);

/// Whether it is a map that broadcasts each of its inputs along a long axis.
bool is_outer_product(const Program& program, const Instruction& instruction);

/// Estimates for a group of instructions, for each loop index.
struct UnrollingCost {
  void add_instruction(const Program& program, const Instruction& instruction,
                       std::int64_t point_count);
  /// For a value that the generated code loads or stores.
  void add_operand(const Value& value, std::int64_t point_count, bool is_intermediate);

  std::int64_t computation_count = 0;
  std::int64_t operation_count = 0;
  double generated_cycles = 0;
  double separate_cycles = 0;
  /// Whether it has work for which the separate kernels need copies or short rows.
  bool is_irregular = false;
  bool has_outer_product = false;
  /// Whether it pads or concatenates along a loop.
  bool has_boundaries = false;
  std::int64_t max_intermediate_bytes = 0;
};

}  // namespace gradgraph::engine
