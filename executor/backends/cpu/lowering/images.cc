// Convolution and pooling.

#include "executor/backends/cpu/kernels/onednn/onednn.h"
#include "executor/backends/cpu/kernels/parallel_winograd.h"
#include "executor/backends/cpu/kernels/simd/patch_convolution.h"
#include "executor/backends/cpu/kernels/simd/simd.h"
#include "executor/backends/cpu/kernels/simd/winograd.h"
#include "executor/backends/cpu/lowering/grid_steps.h"
#include "executor/backends/cpu/lowering/lowering_table.h"
#include "executor/runtime/threads.h"

namespace gradgraph::engine {
namespace {

/// With fewer, rounding the images costs more than bf16 multiplication saves.
constexpr std::int64_t min_bf16_channels = 8;
/// A weight gradient over more pixels than the first is split into parts of at most the second, if
/// the limit on splits allows it. That limit bounds the number of steps in a plan.
constexpr std::int64_t max_unsplit_pixels = 1 << 16;
constexpr std::int64_t max_part_pixels = 1 << 12;
constexpr int max_pixel_splits = 10;

/// With the axes of a weight gradient in the kernels' order.
View get_result_view(const BufferizedInstruction& bufferized) {
  const View& result = bufferized.outputs[0];
  return !Window(bufferized.instruction.attributes).is_filters_first
             ? result
             : result.transposed(get_filter_order(result.rank()));
}

void add_simd_convolution(BlockBuilder& builder, const BufferizedInstruction& bufferized,
                          std::string kind, KernelWithScratch prepared, const View& first,
                          const View& second) {
  const View result = get_result_view(bufferized);
  const View dense = !Window(bufferized.instruction.attributes).is_filters_first
                         ? result
                         : builder.allocate(result.dtype, result.shape);
  builder.add({{std::string(bufferized.instruction.primitive->name), std::move(kind)},
               std::move(prepared.kernel),
               {first, ensure_dense(builder, second)},
               {dense, builder.scratch(prepared.scratch_bytes)}});
  add_copy(builder, dense, result);
}

void add_patch_convolution(BlockBuilder& builder, const BufferizedInstruction& bufferized,
                           const ConvShape& shape, const View& first, const View& second) {
  Sizes order = get_identity_order(second.rank());
  if (shape.direction == ConvDirection::input_gradient) std::ranges::rotate(order, order.end() - 1);
  add_simd_convolution(builder, bufferized, "simd patches", simd::prepare_patch_convolution(shape),
                       first, second.transposed(order));
}

View pack_filter_slices(BlockBuilder& builder, const View& weights, std::span<const Range> slices) {
  return builder.get_or_create_packed_copy(
      weights, "filter slices", [&](BlockBuilder& owner, const View& source) {
        const std::int64_t filter_size = source.count() / source.shape.back();
        View packed = owner.allocate(source.dtype, {source.count()});
        for (const auto [begin, end] : slices) {
          const View slice = source.sliced(source.rank() - 1, begin, end - begin);
          add_copy(owner, slice,
                   packed.sliced(0, begin * filter_size, slice.count()).reshaped(slice.shape));
        }
        return packed;
      });
}

bool try_add_winograd(BlockBuilder& builder, const BufferizedInstruction& bufferized,
                      ConvShape shape, const View& first, View second) {
  if (first.rank() != 4 || !simd::is_winograd_profitable(shape)) return false;
  if (shape.direction == ConvDirection::weight_gradient && builder.threads() > 1) return false;
  // The transforms magnify bf16's rounding fourfold, to 1%. A gradient tolerates that, but in the
  // forward pass it would change results, and flip the signs that gradients then follow.
  const bool may_round = builder.uses_bf16() && shape.direction != ConvDirection::forward;
  if (shape.direction == ConvDirection::input_gradient) {
    // That is a forward convolution of the gradient, with the filters flipped.
    for (WindowAxis& axis : std::span(shape.window.axes).last(2)) {
      axis = {.input = axis.output,
              .output = axis.input,
              .size = 3,
              .pad_before = 2 - axis.pad_before,
              .pad_after = 2 - axis.pad_after};
    }
    std::swap(shape.input_channels, shape.output_channels);
    shape.direction = ConvDirection::forward;
    second = second.sliced(0, 2, 3, -1).sliced(1, 2, 3, -1).transposed({0, 1, 3, 2});
  }
  const bool in_bf16 = may_round && simd::is_bf16_winograd_profitable(shape);
  const char* kind = in_bf16 ? "simd Winograd in bf16" : "simd Winograd";
  if (builder.is_tile() || shape.direction == ConvDirection::weight_gradient) {
    add_simd_convolution(builder, bufferized, kind, simd::prepare_winograd(shape, in_bf16), first,
                         second);
    return true;
  }
  const int threads = choose_thread_count(builder.threads(),
                                          bufferized.outputs[0].count() * shape.input_channels / 4);
  const std::optional<WinogradPartition> partition = partition_winograd(shape, threads);
  if (!partition) return false;
  add_simd_convolution(builder, bufferized, kind,
                       prepare_parallel_winograd(shape, *partition, in_bf16, threads), first,
                       pack_filter_slices(builder, second, partition->slices));
  return true;
}

void add_convolution_steps(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const ConvDirection direction =
      bufferized.instruction.is(primitives::conv)                  ? ConvDirection::forward
      : bufferized.instruction.is(primitives::conv_input_gradient) ? ConvDirection::input_gradient
                                                                   : ConvDirection::weight_gradient;
  const View first = ensure_dense(builder, bufferized.inputs[0]);
  View second = bufferized.inputs[1];
  const bool has_nonpositive_stride = !std::ranges::equal(
      second.shape, second.strides, [](auto size, auto stride) { return size == 1 || stride > 0; });
  if (direction == ConvDirection::weight_gradient || has_nonpositive_stride)
    second = ensure_dense(builder, second);
  const View result = get_result_view(bufferized);
  const View& input = direction == ConvDirection::input_gradient ? result : first;
  const View& output = direction == ConvDirection::forward          ? result
                       : direction == ConvDirection::input_gradient ? first
                                                                    : second;
  const ConvShape shape{
      direction,      result.dtype,       Window(bufferized.instruction.attributes),
      input.shape[0], input.shape.back(), output.shape.back()};
  const auto try_add_onednn = [&](bool in_bf16) {
    return shape.dtype == DType::f32 &&
           onednn::add_convolution(builder, shape, first, second, result, in_bf16);
  };
  // Winograd saves more than bf16 vectors do.
  const bool in_bf16 =
      builder.uses_bf16() && std::min(shape.input_channels, shape.output_channels) >=
                                 min_bf16_channels * shape.window.groups;
  if (in_bf16 && onednn::has_amx() && try_add_onednn(true)) return;
  if (try_add_winograd(builder, bufferized, shape, first, second)) return;
  if ((in_bf16 && try_add_onednn(true)) || try_add_onednn(false)) return;
  add_patch_convolution(builder, bufferized, shape, first, second);
}

/// The kernels add a weight gradient's pixels in sequence. So the batch, or else a spatial axis,
/// is halved up to `remaining_splits` times, and the two gradients are added.
void add_split_weight_gradient(BlockBuilder& builder, const BufferizedInstruction& bufferized,
                               int remaining_splits) {
  const View& upstream = bufferized.inputs[1];
  if (upstream.count() / upstream.shape.back() <= max_part_pixels || remaining_splits == 0)
    return add_convolution_steps(builder, bufferized);
  // The outermost axis that can be halved keeps the parts dense.
  const auto axis = static_cast<int>(
      std::ranges::find_if(upstream.shape, [](std::int64_t size) { return size > 1; }) -
      upstream.shape.begin());
  const View& result = bufferized.outputs[0];
  const auto add_part = [&](std::int64_t first, std::int64_t count) {
    Window window(bufferized.instruction.attributes);
    Range rows{first, first + count};
    if (axis > 0)
      rows =
          restrict_to_outputs(window.axes.at(max_spatial_rank + axis + 1 - upstream.rank()), rows);
    View gradient = builder.allocate(result.dtype, result.shape);
    if (rows.end <= rows.begin) {  // The part sees only padding.
      add_fill(builder, Tensor::zeros({}, result.dtype), gradient);
      return gradient;
    }
    Instruction instruction = bufferized.instruction;
    instruction.attributes = window.pack();
    const Views inputs{bufferized.inputs[0].sliced(axis, rows.begin, rows.end - rows.begin),
                       upstream.sliced(axis, first, count)};
    const Views outputs{gradient};
    add_split_weight_gradient(builder, {instruction, inputs, outputs}, remaining_splits - 1);
    return gradient;
  };
  const std::int64_t half = upstream.shape[axis] / 2;
  add_map(builder, ElementwiseOp::add,
          std::array{add_part(0, half), add_part(half, upstream.shape[axis] - half)}, result);
}

}  // namespace

void lower_conv(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const View& second = bufferized.inputs[1];
  const bool is_long_sum = bufferized.instruction.is(primitives::conv_weight_gradient) &&
                           second.dtype == DType::f32 &&
                           second.count() / second.shape.back() > max_unsplit_pixels;
  is_long_sum ? add_split_weight_gradient(builder, bufferized, max_pixel_splits)
              : add_convolution_steps(builder, bufferized);
}

void lower_pool(BlockBuilder& builder, const BufferizedInstruction& bufferized) {
  const Window window(bufferized.instruction.attributes);

  const View& result = bufferized.outputs[0];
  Views inputs;
  for (const View& input : bufferized.inputs) inputs.push_back(ensure_dense(builder, input));
  builder.add({{std::string(get_name(window.pool_kind)), "simd"},
               simd::prepare_pool(result.dtype, window, result.shape.front(), result.shape.back()),
               std::move(inputs),
               {result, builder.allocate(DType::i64, {window.taps()})}});
}

}  // namespace gradgraph::engine
