#include "executor/backends/cpu/passes/unrolling.h"

#include "executor/backends/cpu/kernels/simd/simd.h"

namespace gradgraph::engine {
namespace {

/// The limits for one instruction and one loop index.
constexpr std::int64_t max_unrolled_elements = 128;
constexpr std::int64_t max_unrolled_multiply_adds = 512;
/// A product with more weights than this, shared by all loop indices, is faster as a GEMM.
constexpr std::int64_t max_shared_multiply_adds = 32;
/// Each part of a concatenation along a loop gets its own code.
constexpr std::size_t max_loop_concat_inputs = 8;

bool is_supported_map(ElementwiseOp function, DType argument, DType result) {
  using enum ElementwiseOp;
  if (function == cast) return (argument == DType::boolean) != (result == DType::boolean);
  if (argument != DType::boolean)
    return function != chain && function != polygamma && function != pair_in_bf16 &&
           simd::find_map(function, argument) != nullptr;
  return function == where || function == minimum || function == maximum || function == equal ||
         function == not_equal;
}

std::int64_t count_operations(const Program& program, const Instruction& instruction) {
  return std::max(product(get_iteration_shape(program, instruction)),
                  count_multiply_adds(program, instruction));
}

bool has_supported_primitive(const Program& program, const Instruction& instruction,
                             std::int64_t point_count) {
  const Value& output = program[instruction.outputs[0]];
  const Sizes& attributes = instruction.attributes;
  if (instruction.is(primitives::map))
    return is_supported_map(instruction.function, program[instruction.inputs.back()].dtype,
                            output.dtype);
  if (instruction.is(primitives::reduce))
    return instruction.inputs.size() == 1 && output.dtype != DType::boolean;
  if (instruction.is(primitives::matmul)) {
    const bool is_shared = point_count > 1 && program[instruction.inputs[1]].rank() == 2;
    return instruction.inputs.size() == 2 && output.dtype != DType::boolean &&
           program[instruction.inputs[0]].shape.back() <= max_unrolled_size &&
           count_operations(program, instruction) / point_count <=
               (is_shared ? max_shared_multiply_adds : max_unrolled_multiply_adds);
  }
  if (instruction.is(primitives::concat))
    return point_count == 1 || output.shape[attributes[0]] <= max_unrolled_size ||
           instruction.inputs.size() <= max_loop_concat_inputs;
  if (!instruction.is(primitives::pad_with_zeros)) return instruction.primitive->view != nullptr;
  for (int axis = 0; axis < output.rank(); ++axis) {
    if (point_count > 1 && output.shape[axis] > max_unrolled_size && attributes[2 * axis + 1] != 1)
      return false;
  }
  return true;
}

}  // namespace

const Sizes& get_iteration_shape(const Program& program, const Instruction& instruction) {
  return program[instruction.is(primitives::reduce) ? instruction.inputs[0]
                                                    : instruction.outputs[0]]
      .shape;
}

Sizes get_long_sizes(const Sizes& shape) {
  Sizes sizes;
  for (const std::int64_t size : shape) {
    if (size > max_unrolled_size) sizes.push_back(size);
  }
  return sizes;
}

std::optional<DType> find_unrolled_dtype(const Program& program, const Instruction& instruction,
                                         std::int64_t point_count) {
  if (instruction.outputs.size() != 1 || instruction.inputs.empty()) return std::nullopt;
  DType dtype = DType::boolean;
  for (const ValueIds* ids : {&instruction.inputs, &instruction.outputs}) {
    for (const ValueId id : *ids) {
      const Value& value = program[id];
      if (value.count() == 0) return std::nullopt;
      if (value.dtype == DType::boolean || value.dtype == dtype) continue;
      if (dtype != DType::boolean || (value.dtype != DType::f32 && value.dtype != DType::f64))
        return std::nullopt;
      dtype = value.dtype;
    }
  }
  return product(get_iteration_shape(program, instruction)) / point_count <=
                     max_unrolled_elements &&
                 has_supported_primitive(program, instruction, point_count)
             ? std::optional(dtype)
             : std::nullopt;
}

std::optional<int> find_reshaped_axis(const Sizes& from, int axis, const Sizes& to) {
  const std::int64_t stride = product(absl::MakeSpan(from).subspan(axis + 1));
  for (int candidate = 0; candidate < std::ssize(to); ++candidate) {
    if (to[candidate] == from[axis] && product(absl::MakeSpan(to).subspan(candidate + 1)) == stride)
      return candidate;
  }
  return std::nullopt;
}

std::optional<int> find_aligned_axis(const Program& program, const Instruction& instruction,
                                     std::size_t input, int axis) {
  const Sizes& from = program[instruction.inputs[input]].shape;
  const Sizes& to = get_iteration_shape(program, instruction);
  if (instruction.is(primitives::reshape)) return find_reshaped_axis(from, axis, to);
  if (instruction.is(primitives::transpose))
    return static_cast<int>(invert_order(instruction.attributes)[axis]);
  if ((instruction.is(primitives::slice) || instruction.is(primitives::pad_with_zeros)) &&
      instruction.attributes[2 * axis + 1] != 1)
    return std::nullopt;
  const auto aligned = static_cast<int>(axis + std::ssize(to) - std::ssize(from));
  return to[aligned] == from[axis] ? std::optional(aligned) : std::nullopt;
}

bool is_outer_product(const Program& program, const Instruction& instruction) {
  const std::size_t long_count = get_long_sizes(program[instruction.outputs[0]].shape).size();
  return instruction.is(primitives::map) &&
         std::ranges::all_of(instruction.inputs, [&](ValueId id) {
           return get_long_sizes(program[id].shape).size() < long_count;
         });
}

// The cycles are fitted to f64 on Zen 3.
void UnrollingCost::add_instruction(const Program& program, const Instruction& instruction,
                                    std::int64_t point_count) {
  constexpr double cycles_per_step = 22;
  constexpr double cycles_per_chained_map = 6;
  if (instruction.primitive->view != nullptr) return;
  const std::int64_t count = count_operations(program, instruction) / point_count;
  const bool is_map = instruction.is(primitives::map);
  const bool is_matmul = instruction.is(primitives::matmul);
  const bool is_copy = !is_map && !is_matmul && !instruction.is(primitives::reduce);
  const auto operations = static_cast<double>(count);
  const auto step_count = static_cast<double>(is_copy ? instruction.inputs.size() + 1 : 1);
  ++computation_count;
  operation_count += count;
  separate_cycles +=
      (is_map ? cycles_per_chained_map : (is_matmul ? 3 : step_count) * cycles_per_step) /
      static_cast<double>(point_count);
  if (point_count == 1) {
    separate_cycles += 0.2 * operations;
    generated_cycles += is_copy ? 0 : 0.6 * operations;
    return;
  }
  const Sizes& shape = get_iteration_shape(program, instruction);
  const auto is_broadcast = [&](ValueId id) {
    return program[id].count() > 1 && program[id].count() < product(shape);
  };
  const bool has_short_rows = count > 1 && shape.back() <= max_unrolled_size &&
                              (!is_map || std::ranges::any_of(instruction.inputs, is_broadcast));
  is_irregular |= is_copy || is_matmul || has_short_rows;
  has_outer_product |= is_outer_product(program, instruction);
  separate_cycles += (has_short_rows ? 1.5 : 0.35) * operations * (is_copy ? 1.5 : 1);
  generated_cycles += is_copy ? 0 : 0.12 * operations;
}

void UnrollingCost::add_operand(const Value& value, std::int64_t point_count,
                                bool is_intermediate) {
  if (is_intermediate) max_intermediate_bytes = std::max(max_intermediate_bytes, value.bytes());
  const auto last = std::ranges::find_if(value.shape.rbegin(), value.shape.rend(),
                                         [](std::int64_t size) { return size > 1; });
  const bool is_strided =
      point_count == 1 || (last != value.shape.rend() && *last <= max_unrolled_size);
  generated_cycles += (is_strided ? 0.7 : 0.12) * static_cast<double>(value.count()) /
                      static_cast<double>(point_count);
}

}  // namespace gradgraph::engine
