#include "executor/backends/cuda/libraries/convolution.h"

#include <algorithm>
#include <array>

namespace gradgraph::engine::cuda {
namespace {

/// The operation of one pass. Each tensor is the input, weights or output, or its gradient.
struct PassAttributes {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t convolution, alpha, beta, input, weights, output;
  int input_index, weights_index, output_index;
};

/// Indexed by ConvolutionPass.
constexpr std::array<PassAttributes, 3> pass_attributes = {{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, 0, 1, 2},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, 2,
     1, 0},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, 0, 2, 1},
}};

Sizes collect_field(const std::vector<WindowAxis>& axes, std::int64_t WindowAxis::* field) {
  Sizes values;
  for (const WindowAxis& axis : axes) values.push_back(axis.*field);
  return values;
}

/// cuDNN needs two spatial axes, and has more engines for symmetric padding. Every `pad_after` that
/// gives the same output size gives the same result.
std::vector<WindowAxis> normalize_axes(std::vector<WindowAxis> axes) {
  if (axes.size() == 1) axes.insert(axes.begin(), WindowAxis{});
  for (WindowAxis& axis : axes) {
    const std::int64_t min_padding =
        axis.input_index(axis.output - 1, axis.size - 1) + 1 - axis.input;
    axis.pad_after = std::clamp(axis.pad_before, min_padding, min_padding + axis.stride - 1);
  }
  return axes;
}

/// cuDNN orders a shape as [outer, channels, spatial...]. The strides put the channels last.
CudnnTensor add_channels_last(CudnnGraph& graph, int operand_index, DType dtype, std::int64_t outer,
                              const Sizes& spatial, std::int64_t channels) {
  Sizes shape = {outer};
  shape.insert(shape.end(), spatial.begin(), spatial.end());
  shape.push_back(channels);
  Sizes strides = get_dense_strides(shape);
  for (Sizes* sizes : {&shape, &strides})
    std::rotate(sizes->begin() + 1, sizes->end() - 1, sizes->end());
  return graph.add_operand(operand_index, dtype, shape, strides);
}

EngineFilter create_filter(DType dtype, std::int64_t operand_bytes) {
  // Winograd and FFT spread one pixel's rounding error, NaN or infinity to its neighbours.
  EngineFilter filter{{CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_FFT,
                       CUDNN_NUMERICAL_NOTE_WINOGRAD, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                       CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION}};
  // Tensor cores round f32 to TF32.
  if (dtype == DType::f32) filter.excluded_notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  // Enough to pad the channels or split a sum, but not to store every window of a large image.
  filter.max_workspace_bytes = (std::int64_t{128} << 20) + 2 * operand_bytes;
  return filter;
}

}  // namespace

std::optional<LibraryCall> prepare_cudnn_convolution(CudnnPlanner& planner,
                                                     const ConvolutionSpec& spec) {
  const PassAttributes& pass = pass_attributes.at(static_cast<std::size_t>(spec.pass));
  const std::vector<WindowAxis> axes = normalize_axes(spec.axes);
  const auto collect = [&](auto field) { return collect_field(axes, field); };

  // cuDNN infers the group count from the channel counts.
  CudnnGraph graph;
  const CudnnTensor input = add_channels_last(graph, pass.input_index, spec.dtype, spec.batch,
                                              collect(&WindowAxis::input), spec.input_channels);
  const CudnnTensor weights =
      add_channels_last(graph, pass.weights_index, spec.dtype, spec.output_channels,
                        collect(&WindowAxis::size), spec.input_channels / spec.groups);
  const CudnnTensor output = add_channels_last(graph, pass.output_index, spec.dtype, spec.batch,
                                               collect(&WindowAxis::output), spec.output_channels);

  const bool is_f64 = spec.dtype == DType::f64;
  Descriptor convolution(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  convolution.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, is_f64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, std::int64_t{std::ssize(axes)})
      .set_array(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, collect(&WindowAxis::pad_before))
      .set_array(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, collect(&WindowAxis::pad_after))
      .set_array(CUDNN_ATTR_CONVOLUTION_DILATIONS, collect(&WindowAxis::dilation))
      .set_array(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, collect(&WindowAxis::stride))
      .finalize();
  Descriptor operation(pass.operation);
  operation.set(pass.convolution, convolution)
      .set(pass.input, input.descriptor)
      .set(pass.weights, weights.descriptor)
      .set(pass.output, output.descriptor);
  if (is_f64) {
    operation.set(pass.alpha, 1.0).set(pass.beta, 0.0);
  } else {
    operation.set(pass.alpha, 1.0F).set(pass.beta, 0.0F);
  }
  graph.add_operation(operation);

  const std::int64_t element_count =
      product(input.shape) + product(weights.shape) + product(output.shape);
  return planner.prepare_call(graph,
                              create_filter(spec.dtype, element_count * size_of(spec.dtype)));
}

}  // namespace gradgraph::engine::cuda
