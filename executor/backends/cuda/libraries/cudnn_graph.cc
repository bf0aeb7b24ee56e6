#include "executor/backends/cuda/libraries/cudnn_graph.h"

#include <array>

#include "base/fail.h"
#include "base/memory.h"

namespace gradgraph::engine::cuda {
namespace {

using Source = TensorBinding::Source;

Descriptor create_pointwise_function(cudnnPointwiseMode_t mode) {
  const DType compute_dtype = mode == CUDNN_POINTWISE_CMP_GE ? DType::boolean : DType::f32;
  return Descriptor(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, to_cudnn_type(compute_dtype));
}

Sizes swap_last_two(Sizes sizes) {
  std::swap(sizes[sizes.size() - 2], sizes.back());
  return sizes;
}

}  // namespace

cudnnDataType_t to_cudnn_type(DType dtype) {
  switch (dtype) {
    case DType::boolean: return CUDNN_DATA_BOOLEAN;
    case DType::i32: return CUDNN_DATA_INT32;
    case DType::f16: return CUDNN_DATA_HALF;
    case DType::bf16: return CUDNN_DATA_BFLOAT16;
    case DType::f32: return CUDNN_DATA_FLOAT;
    case DType::f64: return CUDNN_DATA_DOUBLE;
    default: fail(ErrorCode::internal, "a cuDNN tensor cannot have dtype ", dtype);
  }
}

Sizes get_dense_strides(const Sizes& shape) {
  Sizes strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

CudnnTensor CudnnGraph::add_tensor(DType dtype, const Sizes& shape, const Sizes& strides,
                                   std::optional<TensorBinding> binding) {
  const std::int64_t id = ++tensor_count_;
  Descriptor tensor(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  tensor.set(CUDNN_ATTR_TENSOR_DATA_TYPE, to_cudnn_type(dtype))
      .set_array(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set_array(CUDNN_ATTR_TENSOR_STRIDES, strides)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, std::int64_t{16})
      .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, !binding)
      .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, binding && binding->source == Source::scalar)
      .finalize();
  if (binding) bindings_.emplace_back(*binding).tensor_id = id;
  return {tensor, shape, strides};
}

CudnnTensor CudnnGraph::add_operand(int operand_index, DType dtype, const Sizes& shape,
                                    const Sizes& strides) {
  return add_tensor(dtype, shape, strides,
                    TensorBinding{.source = Source::operand, .position = operand_index});
}

CudnnTensor CudnnGraph::add_virtual(DType dtype, const Sizes& shape, const Sizes& strides) {
  return add_tensor(dtype, shape, strides.empty() ? get_dense_strides(shape) : strides, {});
}

CudnnTensor CudnnGraph::add_scratch(const Sizes& shape) {
  const TensorBinding binding{.source = Source::workspace, .position = scratch_bytes_};
  scratch_bytes_ += round_up(product(shape) * size_of(DType::f32), 256);
  return add_tensor(DType::f32, shape, get_dense_strides(shape), binding);
}

CudnnTensor CudnnGraph::add_scalar(float value) {
  const Sizes ones(4, 1);
  return add_tensor(DType::f32, ones, ones,
                    TensorBinding{.source = Source::scalar, .scalar = value});
}

void CudnnGraph::add_operation(Descriptor operation) {
  operation.finalize();
  operations_.push_back(std::move(operation));
}

void CudnnGraph::add_pointwise_operation(Descriptor function,
                                         const std::vector<CudnnTensor>& inputs,
                                         const CudnnTensor& output) {
  constexpr std::array input_attributes = {CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                                           CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                                           CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  function.finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, function)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, output.descriptor)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, 1.0F)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, 1.0F);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    operation.set(input_attributes.at(i), inputs[i].descriptor);
  add_operation(operation);
}

CudnnTensor CudnnGraph::add_pointwise(cudnnPointwiseMode_t mode,
                                      const std::vector<CudnnTensor>& inputs,
                                      const std::optional<CudnnTensor>& output) {
  CudnnTensor result = output ? *output : add_virtual(DType::f32, inputs[0].shape);
  add_pointwise_operation(create_pointwise_function(mode), inputs, result);
  return result;
}

CudnnTensor CudnnGraph::add_indices(const CudnnTensor& input, std::int64_t axis) {
  CudnnTensor result = add_virtual(DType::i32, input.shape);
  add_pointwise_operation(
      create_pointwise_function(CUDNN_POINTWISE_GEN_INDEX).set(CUDNN_ATTR_POINTWISE_AXIS, axis),
      {input}, result);
  return result;
}

CudnnTensor CudnnGraph::add_row_reduction(cudnnReduceTensorOp_t reduction,
                                          const CudnnTensor& input) {
  Sizes shape = input.shape;
  shape.back() = 1;
  CudnnTensor result = add_virtual(DType::f32, shape);
  Descriptor function(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  function.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_REDUCTION_OPERATOR, reduction)
      .finalize();
  add_operation(Descriptor(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
                    .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, function)
                    .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, input.descriptor)
                    .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, result.descriptor));
  return result;
}

CudnnTensor CudnnGraph::add_matmul(const CudnnTensor& a, const CudnnTensor& b,
                                   const std::optional<CudnnTensor>& output) {
  Sizes shape = a.shape;
  shape.back() = b.shape.back();
  CudnnTensor result = output ? *output : add_virtual(DType::f32, shape);
  Descriptor function(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  function.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT).finalize();
  add_operation(Descriptor(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
                    .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, function)
                    .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a.descriptor)
                    .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b.descriptor)
                    .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, result.descriptor));
  return result;
}

CudnnTensor CudnnGraph::add_transpose(const CudnnTensor& input, DType dtype) {
  CudnnTensor result = add_virtual(dtype, swap_last_two(input.shape), swap_last_two(input.strides));
  add_operation(Descriptor(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
                    .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, input.descriptor)
                    .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, result.descriptor));
  return result;
}

}  // namespace gradgraph::engine::cuda
