// Builds the tensors and operations of a cuDNN operation graph.
#pragma once

#include <optional>

#include "executor/backends/cuda/libraries/cudnn_descriptor.h"
#include "executor/ir/view.h"

namespace gradgraph::engine::cuda {

cudnnDataType_t to_cudnn_type(DType dtype);

/// The strides of a dense row-major tensor. Unlike a View's, they are never 0.
Sizes get_dense_strides(const Sizes& shape);

struct CudnnTensor {
  Descriptor descriptor;
  Sizes shape;
  Sizes strides;
};

/// Where the data of a tensor that is not virtual is, when the graph runs.
struct TensorBinding {
  enum class Source : std::uint8_t { operand, workspace, scalar };

  std::int64_t tensor_id = 0;
  Source source;
  /// The index of the operand, or the byte offset in the workspace.
  std::int64_t position = 0;
  float scalar = 0;
};

class CudnnGraph {
 public:
  /// The operand with `operand_index`, which is aligned to 16 bytes.
  CudnnTensor add_operand(int operand_index, DType dtype, const Sizes& shape, const Sizes& strides);
  /// An intermediate result that exists only inside a kernel. It is dense by default.
  CudnnTensor add_virtual(DType dtype, const Sizes& shape, const Sizes& strides = {});
  /// A dense f32 intermediate result in the workspace.
  CudnnTensor add_scratch(const Sizes& shape);
  /// An f32 constant of rank 4.
  CudnnTensor add_scalar(float value);

  void add_operation(Descriptor operation);

  // These compute in f32, and return `output`. By default it is a virtual f32 tensor.

  /// It takes one to three `inputs`, and the first has the shape of the result.
  CudnnTensor add_pointwise(cudnnPointwiseMode_t mode, const std::vector<CudnnTensor>& inputs,
                            const std::optional<CudnnTensor>& output = {});
  /// Each element's index along `axis`, as i32.
  CudnnTensor add_indices(const CudnnTensor& input, std::int64_t axis);
  /// Reduces the last axis to size 1.
  CudnnTensor add_row_reduction(cudnnReduceTensorOp_t reduction, const CudnnTensor& input);
  CudnnTensor add_matmul(const CudnnTensor& a, const CudnnTensor& b,
                         const std::optional<CudnnTensor>& output = {});
  /// Swaps the last two axes, and converts to `dtype`.
  CudnnTensor add_transpose(const CudnnTensor& input, DType dtype);

  const std::vector<Descriptor>& get_operations() const { return operations_; }
  const std::vector<TensorBinding>& get_bindings() const { return bindings_; }
  /// A multiple of 256.
  std::int64_t get_scratch_bytes() const { return scratch_bytes_; }

 private:
  /// A tensor without a `binding` is virtual.
  CudnnTensor add_tensor(DType dtype, const Sizes& shape, const Sizes& strides,
                         std::optional<TensorBinding> binding);
  void add_pointwise_operation(Descriptor function, const std::vector<CudnnTensor>& inputs,
                               const CudnnTensor& output);

  std::vector<Descriptor> operations_;
  std::vector<TensorBinding> bindings_;
  std::int64_t tensor_count_ = 0;
  std::int64_t scratch_bytes_ = 0;
};

}  // namespace gradgraph::engine::cuda
