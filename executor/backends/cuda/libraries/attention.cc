// cuDNN's flash attention engines match one pattern of operations for each direction, so the order
// and the dtypes below are fixed. Tensors are [batch, heads, time, depth].
#include "executor/backends/cuda/libraries/attention.h"

#include <algorithm>
#include <array>

namespace gradgraph::engine::cuda {
namespace {

/// Older versions need an explicit padding mask unless the key count is a multiple of 128.
constexpr std::size_t min_cudnn_version = 91600;
/// The elements in 16 bytes, the unit in which the engines load.
constexpr std::int64_t vector_size = 8;
/// The limit that holds for both directions on every architecture. The heuristic does not check it.
constexpr std::int64_t max_depth = 128;

bool is_supported_view(const View& view) {
  if (view.dtype != DType::bf16 || view.count() == 0) return false;
  for (int axis = 0; axis < 3; ++axis)
    if (view.shape[axis] > 1 && (view.strides[axis] <= 0 || view.strides[axis] % vector_size != 0))
      return false;
  return view.strides[3] == 1 && view.shape[3] % vector_size == 0 && view.shape[3] <= max_depth;
}

bool is_supported(const AttentionSpec& spec) {
  const Sizes& query = spec.views[0].shape;
  const Sizes& key = spec.views[1].shape;
  const Sizes& value = spec.views[2].shape;
  // An engine may take the maximum before it scales. A single key, and the gradient of a single
  // query, are special cases in cuDNN that some versions reject or get wrong.
  return std::ranges::all_of(spec.views, is_supported_view) && query[2] == key[2] &&
         query[2] == value[2] && spec.scale > 0 && key[1] > 1 &&
         (query[1] > 1 || !spec.is_gradient);
}

class AttentionBuilder {
 public:
  explicit AttentionBuilder(const AttentionSpec& spec) : spec_(spec) {}

  CudnnGraph build_forward() && {
    const CudnnTensor query = add_view(0);
    const CudnnTensor transposed_key = add_view(1, transposed_order);
    const CudnnTensor scores = add_causal_mask(add_scale(graph_.add_matmul(query, transposed_key)));
    const CudnnTensor max = graph_.add_row_reduction(CUDNN_REDUCE_TENSOR_MAX, scores);
    const CudnnTensor exponentials =
        apply(CUDNN_POINTWISE_EXP, {apply(CUDNN_POINTWISE_SUB, {scores, max})});
    const CudnnTensor sum = graph_.add_row_reduction(CUDNN_REDUCE_TENSOR_ADD, exponentials);
    const CudnnTensor log_sum = apply(CUDNN_POINTWISE_LOG, {sum});
    graph_.add_pointwise(CUDNN_POINTWISE_ADD, {max, log_sum}, add_statistics(4));
    const CudnnTensor probabilities = graph_.add_pointwise(
        CUDNN_POINTWISE_DIV, {exponentials, sum}, graph_.add_virtual(DType::bf16, scores.shape));
    const CudnnTensor value = add_view(2);
    graph_.add_matmul(probabilities, value, add_view(3));
    return std::move(graph_);
  }

  /// The query's gradient is the direct output of a matmul. That selects the deterministic engine,
  /// which stores the gradient of the scores in its workspace. With an f32 accumulator in between,
  /// cuDNN would use atomic additions.
  CudnnGraph build_gradient() && {
    const CudnnTensor query = add_view(0);
    const CudnnTensor transposed_key = add_view(1, transposed_order);
    const CudnnTensor transposed_value = add_view(2, transposed_order);
    const CudnnTensor output = add_view(3);
    const CudnnTensor output_gradient = add_view(4);
    const CudnnTensor statistics = add_statistics(5);

    // The factor 1 is the pattern's dropout scale.
    const CudnnTensor row_sums = graph_.add_row_reduction(
        CUDNN_REDUCE_TENSOR_ADD, apply(CUDNN_POINTWISE_MUL, {output_gradient, output}));
    const CudnnTensor row_offsets = graph_.add_pointwise(
        CUDNN_POINTWISE_MUL, {row_sums, graph_.add_scalar(1)}, graph_.add_scratch(row_sums.shape));

    const CudnnTensor scores = add_scale(graph_.add_matmul(query, transposed_key));
    const CudnnTensor probabilities = apply(
        CUDNN_POINTWISE_EXP, {add_causal_mask(apply(CUDNN_POINTWISE_SUB, {scores, statistics}))});
    const CudnnTensor value_gradient = add_view(7);
    graph_.add_matmul(graph_.add_transpose(probabilities, DType::bf16), output_gradient,
                      value_gradient);

    const CudnnTensor centered_gradient = apply(
        CUDNN_POINTWISE_SUB, {graph_.add_matmul(output_gradient, transposed_value), row_offsets});
    const CudnnTensor score_gradient =
        add_scale(apply(CUDNN_POINTWISE_MUL, {centered_gradient, probabilities}));
    const CudnnTensor key_gradient = add_view(6);
    graph_.add_matmul(graph_.add_transpose(score_gradient, DType::bf16), query, key_gradient);
    const CudnnTensor query_gradient = add_view(5);
    graph_.add_matmul(score_gradient, graph_.add_transpose(transposed_key, DType::f32),
                      query_gradient);
    return std::move(graph_);
  }

 private:
  using AxisOrder = std::array<int, 4>;
  static constexpr AxisOrder standard_order = {0, 2, 1, 3};
  static constexpr AxisOrder transposed_order = {0, 2, 3, 1};

  CudnnTensor add_view(int view_index, const AxisOrder& order = standard_order) {
    const View& view = spec_.views.at(view_index);
    // An axis of size 1 has stride 0 in a View, and cuDNN needs a positive one.
    std::int64_t extent = 0;
    for (int axis = 0; axis < 4; ++axis)
      extent = std::max(extent, view.shape[axis] * view.strides[axis]);
    Sizes shape;
    Sizes strides;
    for (const int axis : order) {
      shape.push_back(view.shape[axis]);
      strides.push_back(view.shape[axis] == 1 ? extent : view.strides[axis]);
    }
    // The statistics precede the three gradients.
    const int operand_index = view_index < 5 ? view_index : view_index + 1;
    return graph_.add_operand(operand_index, DType::bf16, shape, strides);
  }

  CudnnTensor add_statistics(int operand_index) {
    const Sizes& query = spec_.views[0].shape;
    const Sizes shape = {query[0], query[2], query[1], 1};
    return graph_.add_operand(operand_index, DType::f32, shape, get_dense_strides(shape));
  }

  CudnnTensor apply(cudnnPointwiseMode_t mode, const std::vector<CudnnTensor>& inputs) {
    return graph_.add_pointwise(mode, inputs);
  }

  CudnnTensor add_scale(const CudnnTensor& input) {
    if (!scale_) scale_ = graph_.add_scalar(static_cast<float>(spec_.scale));
    return apply(CUDNN_POINTWISE_MUL, {input, *scale_});
  }

  CudnnTensor add_causal_mask(const CudnnTensor& scores) {
    if (!spec_.is_causal) return scores;
    const CudnnTensor rows = graph_.add_indices(scores, 2);
    const CudnnTensor columns = graph_.add_indices(scores, 3);
    const CudnnTensor is_visible = graph_.add_pointwise(
        CUDNN_POINTWISE_CMP_GE, {rows, columns}, graph_.add_virtual(DType::boolean, scores.shape));
    return apply(CUDNN_POINTWISE_BINARY_SELECT,
                 {scores, graph_.add_scalar(-std::numeric_limits<float>::infinity()), is_visible});
  }

  const AttentionSpec& spec_;
  CudnnGraph graph_;
  std::optional<CudnnTensor> scale_;
};

}  // namespace

std::optional<LibraryCall> prepare_cudnn_attention(CudnnPlanner& planner,
                                                   const AttentionSpec& spec) {
  if (!is_supported(spec) || get_cudnn_version() < min_cudnn_version) return std::nullopt;
  const CudnnGraph graph = spec.is_gradient ? AttentionBuilder(spec).build_gradient()
                                            : AttentionBuilder(spec).build_forward();
  return planner.prepare_call(graph, {});
}

}  // namespace gradgraph::engine::cuda
