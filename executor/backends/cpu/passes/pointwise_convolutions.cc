// On channels-last images, a convolution with a window of one pixel is a matmul over the pixels.

#include "executor/backends/cpu/kernels/onednn/onednn.h"
#include "executor/backends/cpu/passes/cpu_passes.h"
#include "executor/ir/builder.h"
#include "executor/ir/window.h"

namespace gradgraph::engine {
namespace {

bool is_convertible(const Instruction& instruction) {
  if (!instruction.is(primitives::conv) && !instruction.is(primitives::conv_input_gradient) &&
      !instruction.is(primitives::conv_weight_gradient))
    return false;
  const Window window(instruction.attributes);
  return window.groups == 1 && std::ranges::all_of(window.axes, [&](const WindowAxis& axis) {
           return axis.size == 1 && axis.pad_before == 0 && axis.pad_after == 0 &&
                  axis.output > 0 &&
                  (axis.stride == 1 || !instruction.is(primitives::conv_input_gradient));
         });
}

/// The pixels that the window visits.
ValueId subsample(Builder& builder, ValueId image, const Window& window) {
  Sizes shape = builder[image].shape;
  Sizes starts_and_steps{0, 1};
  auto size = shape.begin();
  for (const WindowAxis& axis : std::span(window.axes).last(shape.size() - 2)) {
    *++size = axis.output;
    starts_and_steps.insert(starts_and_steps.end(), {0, axis.stride});
  }
  starts_and_steps.insert(starts_and_steps.end(), {0, 1});
  if (shape == builder[image].shape) return image;
  return builder.add({&primitives::slice, {image}, {}, starts_and_steps}, builder[image].dtype,
                     shape);
}

ValueId convert(Builder& builder, const Instruction& instruction) {
  const Window window(instruction.attributes);
  const DType dtype = builder[instruction.outputs[0]].dtype;
  const Sizes shape = builder[instruction.outputs[0]].shape;
  const bool is_input_gradient = instruction.is(primitives::conv_input_gradient);
  ValueIds inputs = instruction.inputs;
  if (!is_input_gradient) inputs[0] = subsample(builder, inputs[0], window);
  if (instruction.is(primitives::conv_weight_gradient)) {
    if (window.is_filters_first) std::swap(inputs[0], inputs[1]);
    const Sizes matrix{builder[inputs[0]].shape.back(), builder[inputs[1]].shape.back()};
    return builder.reshape(builder.add({&primitives::contract_leading_axes, inputs}, dtype, matrix),
                           shape);
  }
  const Sizes weights = builder[inputs[1]].shape;
  inputs[1] = builder.reshape(inputs[1], {weights.end() - 2, weights.end()});
  if (is_input_gradient) inputs[1] = builder.transpose(inputs[1], {1, 0});
  return builder.add({&primitives::matmul, inputs}, dtype, shape);
}

}  // namespace

void convert_pointwise_convolutions(Program& program) {
  // With AVX-512, oneDNN has the same kernel for both.
  if (onednn::has_avx512() || std::ranges::none_of(program.instructions, is_convertible)) return;
  rewrite(program, [](Builder& builder, const Instruction& instruction) -> std::optional<ValueIds> {
    if (!is_convertible(instruction)) return std::nullopt;
    return ValueIds{convert(builder, instruction)};
  });
}

}  // namespace gradgraph::engine
