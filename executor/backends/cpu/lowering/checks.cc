// The only primitives that can fail. Separating them lets every failure precede the commit.

#include <bit>
#include <utility>

#include "base/fail.h"
#include "executor/backends/cpu/kernels/simd/magnitude.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/runtime/cancellation.h"
#include "graph/convert.h"

namespace gradgraph::engine {
namespace {

/// Adds a step that calls `check(input, output)` on dense integers.
template <class Check>
void add_integer_check(BlockBuilder& builder, const BufferizedInstruction& bufferized,
                       const Check& check) {
  const View input = ensure_dense(builder, bufferized.inputs[0]);
  KernelPtr kernel = visit_dtype(input.dtype, [&]<class T>(T) -> KernelPtr {
    if constexpr (is_integer(dtype_of<T>())) {
      return make_kernel([check, count = input.count()](Pointers operands) {
        check(std::span<const T>(as<T>(operands[0]), count), operands[1]);
      });
    }
    return nullptr;
  });
  builder.add({{std::string(bufferized.instruction.primitive->name), "portable"},
               std::move(kernel),
               {input},
               {bufferized.outputs[0]}});
}

}  // namespace

void lower_checked_indices(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const Instruction& instruction = bufferized.instruction;
  add_integer_check(
      builder, bufferized,
      [bounds = instruction.attributes, error_context = instruction.error_context]<class T>(
          std::span<const T> indices, std::byte* output) {
        const std::int64_t size = bounds[0];
        const std::int64_t min_index = std::is_signed_v<T> ? bounds[1] : 0;
        // Sign bits replace comparisons, so that the loop vectorises on any machine.
        std::uint64_t sign_bits = 0;
        for (std::size_t i = 0; i < indices.size(); ++i) {
          const auto index = convert<std::uint64_t>(indices[i]);
          sign_bits |= (index - min_index) | (size - 1 - index);
          as<std::uint64_t>(output)[i] = index + (size & (0 - (index >> 63)));
        }
        if (sign_bits >> 63 == 0) return;
        const T invalid_index = *std::ranges::find_if(indices, [&](T index) {
          return std::cmp_less(index, min_index) || std::cmp_greater_equal(index, size);
        });
        fail(ErrorCode::out_of_range, *error_context, ": index ", +invalid_index, " is outside [",
             bounds[1], ", ", size, ")");
      });
}

void lower_checked_divisor(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  add_integer_check(builder, bufferized,
                    [error_context = bufferized.instruction.error_context]<class T>(
                        std::span<const T> divisors, std::byte* output) {
                      if (std::ranges::count(divisors, 0) > 0)
                        fail(ErrorCode::division_by_zero, *error_context,
                             ": integer division by zero");
                      std::ranges::copy(divisors, as<T>(output));
                    });
}

void lower_require_finite(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  if (bufferized.inputs[0].count() == 0) return;
  View input = bufferized.inputs[0];
  const std::int64_t length = input.is_dense() ? input.count() : input.shape.back();
  const Sizes shape{input.count() / length, length};
  input = (input.try_reshape(shape) && input.rank() > 0 && input.strides.back() == 1
               ? input
               : ensure_dense(builder, input))
              .reshaped(shape);
  const double limit = get_magnitude_limit(bufferized.instruction);
  KernelPtr kernel =
      make_kernel([are_below = simd::find_magnitude_test(input.dtype), limit, rows = shape[0],
                   length, stride = input.strides[0] * size_of(input.dtype),
                   error_context = bufferized.instruction.error_context](Pointers operands) {
        for (std::int64_t row = 0; row < rows; ++row) {
          if (!are_below(operands[0] + row * stride, length, limit))
            fail(ErrorCode::not_finite, *error_context, " is NaN or infinite; nothing was changed");
        }
      });
  builder.add({{"require_finite", "simd", to_string(bufferized.inputs[0])},
               std::move(kernel),
               {input},
               {}});
}

void lower_commit(BlockBuilder& builder, const BufferizedInstruction&) {
  builder.add({{"commit", ""}, make_kernel([](Pointers) { Cancellation::ignore(); }), {}, {}});
}

}  // namespace gradgraph::engine
