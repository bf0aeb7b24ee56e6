// Lowering maps and reductions.

#include <cmath>

#include "executor/backends/cpu/kernels/simd/simd.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "graph/convert.h"

namespace gradgraph::engine {
namespace {

template <class T>
std::int64_t find_first_extremum(const T* values, std::int64_t stride, std::int64_t count,
                                 bool is_maximum) {
  std::int64_t best = 0;
  T extremum = values[0];
  for (std::int64_t i = 0; i < count; ++i) {
    const T value = values[i * stride];
    if (std::isnan(value)) return i;
    if (is_maximum ? value > extremum : value < extremum) {
      best = i;
      extremum = value;
    }
  }
  return best;
}

}  // namespace

void lower_map(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const auto& [map, inputs, outputs] = bufferized;
  map.function == ElementwiseOp::chain
      ? add_chain(builder, generated::MapChain::unpack(map.attributes), inputs, outputs[0])
      : add_map(builder, map.function, inputs, outputs[0]);
}

void lower_reduce(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const Product product = bufferized.inputs.size() == 1               ? Product::none
                          : bufferized.instruction.attributes.empty() ? Product::plain
                                                                      : Product::or_zero;
  add_reduce(builder, bufferized.instruction.function, product, bufferized.inputs,
             bufferized.outputs[0]);
}

void lower_arg_reduce(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View input = ensure_dense(builder, bufferized.inputs[0]);
  const std::int64_t axis = bufferized.instruction.attributes[0];
  const std::int64_t count = input.shape[axis];
  const std::int64_t inner = product(absl::MakeSpan(input.shape).subspan(axis + 1));
  const std::int64_t outer = input.count() / count / inner;
  const bool is_maximum = bufferized.instruction.function == ElementwiseOp::maximum;
  KernelPtr kernel = is_floating(input.dtype)
                         ? simd::prepare_arg_reduce(input.dtype, is_maximum, outer, count, inner)
                         : nullptr;
  const bool is_simd = kernel != nullptr;
  if (!is_simd)
    kernel = visit_dtype(input.dtype, [&]<class Stored>(Stored) {
      using T = std::conditional_t<std::is_class_v<Stored>, float,
                                   Stored>;  // Narrow floats never get here.
      return make_kernel([=](Pointers operands) {
        auto* indices = as<std::int64_t>(operands[1]);
        for (std::int64_t i = 0; i < outer; ++i) {
          for (std::int64_t j = 0; j < inner; ++j)
            *indices++ = find_first_extremum(as<T>(operands[0]) + i * count * inner + j, inner,
                                             count, is_maximum);
        }
      });
    });
  builder.add({{is_maximum ? "argmax" : "argmin", is_simd ? "simd" : "portable"},
               std::move(kernel),
               {input},
               {bufferized.outputs[0]}});
}

}  // namespace gradgraph::engine
