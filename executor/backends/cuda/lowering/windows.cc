// Convolution and pooling, as reductions over the taps of a window. Their iteration space is
// [batch, 3 pixel axes, 3 tap axes, group, input channel, output channel].

#include "executor/backends/cuda/lowering/lowering.h"
#include "executor/frontend/translate.h"
#include "executor/ir/window.h"

namespace gradgraph::engine::cuda {
namespace {

using Op = ElementwiseOp;

constexpr int first_pixel_axis = 1;
constexpr int first_tap_axis = 4;
constexpr int group_axis = 7;
constexpr int input_channel_axis = 8;
constexpr int output_channel_axis = 9;

/// Which image's pixels the pixel axes count.
enum class Pixels : std::uint8_t { input, output };

class WindowSpace {
 public:
  WindowSpace(const Window& window, Pixels pixels, std::int64_t batch, std::int64_t groups,
              std::int64_t input_channels, std::int64_t output_channels)
      : window_(window), pixels_(pixels), shape_{batch} {
    for (const WindowAxis& axis : window.axes)
      shape_.push_back(pixels == Pixels::input ? axis.input : axis.output);
    for (const WindowAxis& axis : window.axes) shape_.push_back(axis.size);
    shape_.insert(shape_.end(), {groups, input_channels, output_channels});
  }

  /// Reads the input or output image under each tap, or 0 where there is none.
  Expr load_image(const View& image, Pixels pixels) const {
    const bool is_input = pixels == Pixels::input;
    const int channel_axis = is_input ? input_channel_axis : output_channel_axis;
    Sizes sizes(shape_.size(), 1);
    for (const int axis : {0, group_axis, channel_axis}) sizes[axis] = shape_[axis];
    for (int i = 0; i < max_spatial_rank; ++i)
      sizes[first_pixel_axis + i] = is_input ? window_.axes[i].input : window_.axes[i].output;
    Expression load = *make_load(image.reshaped(sizes));
    for (int i = 0; pixels != pixels_ && i < max_spatial_rank; ++i) {
      const std::int64_t stride = std::exchange(load.view.strides[first_pixel_axis + i], 0);
      if (!load.footprint) load.footprint = image.reshaped(sizes);
      widen_footprint(load, first_pixel_axis + i);
      const View position = get_position(i);
      if (is_input || window_.axes[i].stride == 1) {
        for (const int axis : {first_pixel_axis + i, first_tap_axis + i})
          load.view.strides[axis] = position.strides[axis] * stride;
        load.view.offset += position.offset * stride * size_of(image.dtype);
      } else {
        load.operands.push_back(apply(
            Op::divide, {make_index(position, DType::i32), make_i32(window_.axes[i].stride)}));
        load.scales.push_back(stride);
      }
    }
    if (load.footprint) {
      load.operands[0] = get_tap_predicate();
      load.footprint->shape = shape_;
    }
    load.view.shape = shape_;
    return make_expression(std::move(load));
  }

  /// `weights` is [window..., input channels, output channels of all groups].
  Expr load_weights(const View& weights) const {
    Sizes sizes = shape_;
    for (int axis = 0; axis < first_tap_axis; ++axis) sizes[axis] = 1;
    std::swap(sizes[group_axis], sizes[input_channel_axis]);
    return make_load(weights.reshaped(sizes).transposed(swap_group_axis()).broadcast(shape_));
  }

  /// Whether a tap lies on a pixel of the other image. Null if all do.
  Expr get_tap_predicate() const {
    Expr predicate;
    for (int i = 0; i < max_spatial_rank; ++i) {
      const WindowAxis& axis = window_.axes[i];
      const View position = get_position(i);
      if (pixels_ == Pixels::output) {
        if (axis.pad_before > 0 || axis.input_index(axis.output - 1, axis.size - 1) >= axis.input)
          predicate = make_conjunction(predicate, make_in_range(position, axis.input));
        continue;
      }
      if (axis != WindowAxis())
        predicate = make_conjunction(predicate, make_in_range(position, axis.output * axis.stride));
      if (axis.stride == 1) continue;
      const Expr index = make_index(position, DType::i32);
      const Expr stride = make_i32(axis.stride);
      predicate = make_conjunction(
          predicate,
          apply(Op::equal,
                {apply(Op::multiply, {apply(Op::divide, {index, stride}), stride}), index}));
    }
    return predicate;
  }

  Expr get_tap_index() const {
    Sizes sizes(shape_.size(), 1);
    for (int axis = first_tap_axis; axis < group_axis; ++axis) sizes[axis] = shape_[axis];
    return make_index(View::dense(-1, DType::u8, sizes).broadcast(shape_), DType::i32);
  }

  /// Reduces `term` to an image of `shape`, over the taps and the channels of the other image.
  View reduce_to_image(Lowering& lowering, Op op, const Expr& term, const Sizes& shape) const {
    Sizes result = shape_;
    std::fill_n(result.begin() + first_tap_axis, max_spatial_rank, 1);
    result[pixels_ == Pixels::input ? output_channel_axis : input_channel_axis] = 1;
    return store(lowering, lowering.add_reduction(op, {term, shape_}, result, /*is_matmul=*/true))
        .reshaped(shape);
  }

  /// Sums `term` over the batch and the pixels, to dense weights of `shape`.
  View sum_to_weights(Lowering& lowering, const Expr& term, const Sizes& shape) const {
    const Formula formula = transpose({term, shape_}, swap_group_axis());
    Sizes result = formula.shape;
    std::fill_n(result.begin(), first_tap_axis, 1);
    return store(lowering, lowering.add_reduction(Op::add, formula, result, /*is_matmul=*/true))
        .reshaped(shape);
  }

  static Expr make_i32(std::int64_t value) {
    return make_constant(static_cast<double>(value), DType::i32);
  }

 private:
  static View store(Lowering& lowering, const Formula& formula) {
    return formula.expr->is_plain_load() ? lowering.make_dense(formula.expr->view)
                                         : lowering.materialize(formula);
  }

  Sizes swap_group_axis() const {
    Sizes order = get_identity_order(static_cast<int>(shape_.size()));
    std::swap(order[group_axis], order[input_channel_axis]);
    return order;
  }

  /// The input pixel under a tap of an output pixel, or the stride times the output pixel whose tap
  /// lies on an input pixel.
  View get_position(int spatial_axis) const {
    const WindowAxis& axis = window_.axes[spatial_axis];
    const bool is_forward = pixels_ == Pixels::output;
    View position = make_axis_view(shape_, first_pixel_axis + spatial_axis);
    position.strides[first_pixel_axis + spatial_axis] *= is_forward ? axis.stride : 1;
    position.strides[first_tap_axis + spatial_axis] = axis.size == 1 ? 0
                                                      : is_forward   ? axis.dilation
                                                                     : -axis.dilation;
    position.offset = is_forward ? -axis.pad_before : axis.pad_before;
    return position;
  }

  const Window& window_;
  Pixels pixels_;
  Sizes shape_;
};

/// Returns the result, of `shape`, or nothing if no library takes the case.
std::optional<View> add_on_library(Lowering& lowering, const ConvolutionSpec& spec,
                                   const View& first, const View& second, const Sizes& shape) {
  std::optional<LibraryCall> call = lowering.get_context().gpu.prepare_convolution(spec);
  if (!call) return std::nullopt;
  Sizes filters_first = get_identity_order(first.rank());
  std::ranges::rotate(filters_first, filters_first.end() - 1);
  const bool gives_weights = spec.pass == ConvolutionPass::weight_gradient;
  const auto make_operand = [&](const View& view) {
    const bool is_aligned =
        (lowering.get_context().resources.get_alignment(view.buffer) | view.offset) % 16 == 0;
    return is_aligned ? lowering.make_dense(view)
                      : lowering.materialize({make_load(view), view.shape});
  };
  const View result =
      lowering.allocate(spec.dtype, gives_weights ? permute(shape, filters_first) : shape);
  constexpr std::array names{"conv", "conv_input_gradient", "conv_weight_gradient"};
  lowering.add_library_call(
      std::string(names.at(static_cast<std::size_t>(spec.pass))) +
          (spec.dtype == DType::bf16 ? " in bf16" : ""),
      std::move(call),
      {make_operand(first),
       make_operand(gives_weights ? second : second.transposed(filters_first))},
      {result});
  return gives_weights ? result.transposed(invert_order(filters_first)) : result;
}

View generate_convolution(Lowering& lowering, const ConvolutionSpec& spec, const Window& window,
                          const View& first, const View& second, const Sizes& shape) {
  const bool gives_input = spec.pass == ConvolutionPass::input_gradient;
  const WindowSpace space(window, gives_input ? Pixels::input : Pixels::output, spec.batch,
                          spec.groups, spec.input_channels / spec.groups,
                          spec.output_channels / spec.groups);
  const auto multiply = [&](const Expr& a, const Expr& b) {
    const DType dtype = get_compute_dtype(spec.dtype);
    return apply(Op::multiply, {make_cast(a, dtype), make_cast(b, dtype)});
  };
  const Expr image =
      space.load_image(lowering.make_dense(first), gives_input ? Pixels::output : Pixels::input);
  if (spec.pass == ConvolutionPass::weight_gradient)
    return space.sum_to_weights(
        lowering, multiply(image, space.load_image(lowering.make_dense(second), Pixels::output)),
        shape);
  // Adjacent threads compute adjacent channels, so those are innermost in the weights.
  Sizes order = get_identity_order(second.rank());
  if (gives_input) std::swap(order[order.size() - 1], order[order.size() - 2]);
  Expr term = multiply(
      image, space.load_weights(lowering.make_dense(second.transposed(order)).transposed(order)));
  // A tap that maps to no output pixel is no term, even if its weight is infinite.
  if (const Expr predicate = gives_input ? space.get_tap_predicate() : nullptr)
    term = apply(Op::where, {predicate, term, make_constant(0, term->dtype)});
  return space.reduce_to_image(lowering, Op::add, term, shape);
}

}  // namespace

void lower_convolution(Lowering& lowering, const Instruction& instruction) {
  const Window window(instruction.attributes);
  const Value& value = lowering[instruction.outputs[0]];
  const View first = lowering.get_view(instruction.inputs[0]);
  const View second = lowering.get_view(instruction.inputs[1]);
  const Sizes order =
      window.is_filters_first ? get_filter_order(value.rank()) : get_identity_order(value.rank());
  const Sizes shape = permute(value.shape, order);
  const ConvolutionPass pass = instruction.is(primitives::conv) ? ConvolutionPass::forward
                               : instruction.is(primitives::conv_input_gradient)
                                   ? ConvolutionPass::input_gradient
                                   : ConvolutionPass::weight_gradient;
  const Sizes& weights = pass == ConvolutionPass::weight_gradient ? shape : second.shape;
  const ConvolutionSpec spec{
      pass,
      first.dtype,
      first.shape[0],
      weights[weights.size() - 2] * window.groups,
      weights.back(),
      window.groups,
      std::vector(window.axes.end() - (value.rank() - 2), window.axes.end())};
  std::optional<View> result;
  if (spec.dtype == DType::bf16 ||
      spec.batch * window.output_pixels() * product(weights) > max_generated_multiply_adds)
    result = add_on_library(lowering, spec, first, second, shape);
  if (!result) result = generate_convolution(lowering, spec, window, first, second, shape);
  lowering.define(
      instruction.outputs[0],
      Formula{make_cast(make_load(result->transposed(invert_order(order))), value.dtype),
              value.shape});
}

void lower_pool(Lowering& lowering, const Instruction& instruction) {
  const Window window(instruction.attributes);
  const ValueId output = instruction.outputs[0];
  const Value& value = lowering[output];
  const View first = lowering.get_dense_view(instruction.inputs[0]);
  const WindowSpace forward(window, Pixels::output, value.shape[0], value.shape.back(), 1, 1);
  const WindowSpace backward(window, Pixels::input, value.shape[0], value.shape.back(), 1, 1);
  const Sizes pooled_shape{value.shape[0], window.output_pixels(), value.shape.back()};
  const auto select_inside = [](const WindowSpace& space, const Expr& inside, const Expr& outside) {
    const Expr predicate = space.get_tap_predicate();
    return predicate ? apply(Op::where, {predicate, inside, outside}) : inside;
  };
  const auto finish = [&](const WindowSpace& space, Op op, const Expr& term) {
    lowering.define(output, space.reduce_to_image(lowering, op, term, value.shape));
  };
  const Expr zero = make_constant(0, value.dtype);

  if (window.pool_kind == PoolKind::average_pool ||
      window.pool_kind == PoolKind::average_pool_gradient) {
    const WindowSpace one_channel(window, Pixels::output, 1, 1, 1, 1);
    const Expr count =
        one_channel.get_tap_predicate()
            ? make_load(one_channel
                            .reduce_to_image(
                                lowering, Op::add,
                                select_inside(one_channel, make_constant(1, value.dtype), zero),
                                {window.output_pixels(), 1})
                            .broadcast(pooled_shape))
            : make_constant(static_cast<double>(window.taps()), value.dtype);
    const auto divide = [&](const View& pooled) {
      return lowering.materialize(
          {apply(Op::divide, {make_load(pooled.reshaped(pooled_shape)), count}), pooled_shape});
    };
    if (window.pool_kind == PoolKind::average_pool_gradient)
      return finish(backward, Op::add, backward.load_image(divide(first), Pixels::output));
    return lowering.define(
        output,
        divide(forward.reduce_to_image(lowering, Op::add, forward.load_image(first, Pixels::input),
                                       pooled_shape))
            .reshaped(value.shape));
  }

  const Expr x = forward.load_image(first, Pixels::input);
  const Expr candidate = select_inside(forward, x, make_constant(-HUGE_VAL, value.dtype));
  if (window.pool_kind == PoolKind::max_pool) return finish(forward, Op::maximum, candidate);
  // The chosen tap is the first NaN or maximum.
  const Expr maximum = forward.load_image(
      forward.reduce_to_image(lowering, Op::maximum, candidate, pooled_shape), Pixels::output);
  const Expr matches = make_conjunction(
      forward.get_tap_predicate(),
      apply(Op::bitwise_or, {apply(Op::equal, {x, maximum}), apply(Op::not_equal, {x, x})}));
  const View choice = forward.reduce_to_image(
      lowering, Op::minimum,
      apply(Op::where, {matches, forward.get_tap_index(), WindowSpace::make_i32(window.taps())}),
      pooled_shape);
  const bool is_gradient = window.pool_kind == PoolKind::max_pool_gradient;
  const WindowSpace& space = is_gradient ? backward : forward;
  const Expr is_chosen =
      apply(Op::equal, {space.load_image(choice, Pixels::output), space.get_tap_index()});
  const Expr routed = space.load_image(lowering.get_dense_view(instruction.inputs[1]),
                                       is_gradient ? Pixels::output : Pixels::input);
  finish(space, Op::add, apply(Op::where, {is_chosen, routed, zero}));
}

}  // namespace gradgraph::engine::cuda
