// Some exporters, such as Paddle's, store weights in Constant nodes instead of initializers.

#include "interop/onnx/dataflow.h"
#include "interop/onnx/origins/origins.h"
#include "interop/op_names.h"

namespace gradgraph::interop {
namespace {

bool is_float_tensor(const onnx::TensorProto& tensor) {
  using Proto = onnx::TensorProto;
  return std::ranges::count(
             std::array{Proto::FLOAT, Proto::DOUBLE, Proto::FLOAT16, Proto::BFLOAT16},
             tensor.data_type()) > 0;
}

bool is_linear_layer(std::string_view op) {
  return is_one_of(op, {"MatMul", "Gemm", "Conv", "ConvTranspose"});
}

class WeightFinder {
 public:
  WeightFinder(const onnx::GraphProto& graph, bool has_float_initializer)
      : consumers_(graph), has_float_initializer_(has_float_initializer) {
    for (const onnx::NodeProto& node : graph.node()) {
      if (is_linear_layer(node.op_type()) && node.output_size() > 0)
        projections_.insert(node.output(0));
    }
  }

  /// Whether the value `name`, possibly rearranged, is an input that a weight could be.
  bool may_be_weight(std::string_view name, const onnx::TensorProto& tensor) const {
    constexpr std::size_t max_rearrangements = 16;
    std::vector names{name};
    for (std::size_t i = 0; i < std::min(names.size(), max_rearrangements); ++i) {
      for (const ConsumerIndex::Use& use : consumers_.get_uses(names[i])) {
        if (is_weight_use(use, tensor)) return true;
        if (use.input == 0 && use.node->output_size() > 0 &&
            is_one_of(use.node->op_type(),
                      {"Identity", "Cast", "Transpose", "Reshape", "Squeeze", "Unsqueeze", "Slice",
                       "Concat", "Expand", "QuantizeLinear", "DequantizeLinear"}))
          names.emplace_back(use.node->output(0));
      }
    }
    return false;
  }

 private:
  bool is_weight_use(const ConsumerIndex::Use& use, const onnx::TensorProto& tensor) const {
    const std::string_view op = use.node->op_type();
    if (is_linear_layer(op) || op.ends_with("Normalization") ||
        is_one_of(op, {"RNN", "GRU", "LSTM", "PRelu", "Einsum"}))
      return true;
    if (op == "Gather") return tensor.dims_size() > 1;
    if (op == "Add" && tensor.dims_size() > 0 && use.node->input_size() == 2 &&
        projections_.contains(use.node->input(1 - use.input)))
      return true;
    // An exporter that writes initializers would have stored any other parameter as one.
    return !has_float_initializer_ && is_one_of(op, {"Add", "Sub", "Mul"}) &&
           std::ranges::any_of(tensor.dims(), [](std::int64_t size) { return size > 1; });
  }

  ConsumerIndex consumers_;
  bool has_float_initializer_;
  HashSet<std::string_view> projections_;
};

}  // namespace

void convert_constant_weights(onnx::ModelProto& model) {
  onnx::GraphProto& graph = *model.mutable_graph();
  const bool has_float_initializer = std::ranges::any_of(graph.initializer(), is_float_tensor);
  // These exporters write no parameter as a Constant node, except that PyTorch's writes all of a
  // frozen or traced function's that way.
  if (model.producer_name() == "gradgraph" ||
      (model.producer_name() == "pytorch" && has_float_initializer))
    return;
  const WeightFinder finder(graph, has_float_initializer);
  HashSet<const onnx::NodeProto*> weights;
  for (const onnx::NodeProto& node : graph.node()) {
    if (node.op_type() == "Constant" && node.domain().empty() && node.output_size() == 1 &&
        node.attribute_size() == 1 && is_float_tensor(node.attribute(0).t()) &&
        finder.may_be_weight(node.output(0), node.attribute(0).t()))
      weights.insert(&node);
  }
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    if (!weights.contains(&node)) continue;
    onnx::TensorProto& initializer = *graph.add_initializer();
    initializer.Swap(node.mutable_attribute(0)->mutable_t());
    initializer.set_name(node.output(0));
  }
  keep_if(*graph.mutable_node(),
          [&](const onnx::NodeProto& node) { return !weights.contains(&node); });
}

}  // namespace gradgraph::interop
