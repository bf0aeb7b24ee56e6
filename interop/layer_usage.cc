#include "interop/layer_usage.h"

#include <algorithm>

#include "graph/graph_data.h"
#include "interop/op_names.h"

namespace gradgraph::interop {
namespace {

bool is_rearrangement(std::string_view op) {
  return is_one_of(
             op, {"Identity", "Cast", "CastLike", "Transpose", "Reshape", "Flatten", "Squeeze",
                  "Unsqueeze", "ExpandDims", "Slice", "StridedSlice", "Split", "Concat", "ConcatV2",
                  "BatchToSpaceND", "QuantizeLinear", "DequantizeLinear",
                  "com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear"}) ||
         op.starts_with("FakeQuant");
}
bool is_matmul(std::string_view op) {
  return is_one_of(op, {"MatMul", "Gemm", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3",
                        "com.microsoft.FusedMatMul"});
}
bool is_convolution(std::string_view op) {
  return is_one_of(
      op, {"Conv", "ConvTranspose", "Conv2D", "DepthwiseConv2dNative", "Conv2DBackpropInput",
           "Conv3D", "Conv3DBackpropInputV2", "FusedResizeAndPadConv2D"});
}
bool is_normalization(std::string_view op) {
  return op.starts_with("FusedBatchNorm") ||
         is_one_of(op, {"BatchNormalization", "LayerNormalization", "InstanceNormalization",
                        "GroupNormalization", "RMSNormalization", "SimplifiedLayerNormalization"});
}
bool is_recurrent(std::string_view op) { return is_one_of(op, {"RNN", "GRU", "LSTM"}); }
bool is_layer(std::string_view op) {
  return is_matmul(op) || is_convolution(op) || is_normalization(op) || is_recurrent(op) ||
         is_one_of(op, {"Einsum", "BiasAdd", "PRelu", "BlockLSTM"}) ||
         op.starts_with("com.microsoft.");
}

/// Whether at most one axis is longer than 1.
bool is_vector(const Variable& parameter) {
  return std::ranges::count_if(parameter.shape().sizes(),
                               [](std::int64_t size) { return size > 1; }) <= 1;
}

}  // namespace

LayerUsage::ValueState LayerUsage::get_state(const Variable& variable) const {
  if (variable.kind() == VariableKind::parameter) return {.parameters = {variable}};
  const auto found = states_.find({&GraphData::of(variable), variable.index()});
  return found != states_.end()
             ? found->second
             : ValueState{.depends_on_data = variable.kind() != VariableKind::constant};
}

ParameterUse LayerUsage::get_use(const Variable& parameter) const {
  const auto found = uses_.find(parameter.index());
  return found == uses_.end() ? ParameterUse::other : found->second;
}

void LayerUsage::record_use(const Variable& parameter, ParameterUse use) {
  uses_[parameter.index()] = std::max(get_use(parameter), use);
}

LayerUsage::Stage LayerUsage::record_layer(std::string_view op, const States& inputs) {
  int max_weight_rank = -1;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_initial_state =
        (is_recurrent(op) && (i == 5 || i == 6)) || (op == "BlockLSTM" && (i == 2 || i == 3));
    for (const Variable& parameter : inputs[i].parameters) {
      // An einsum with a vector is typically an outer product of positions and frequencies.
      if (is_initial_state || (op == "Einsum" && parameter.shape().rank() < 2)) continue;
      record_use(parameter, ParameterUse::layer_weight);
      max_weight_rank = std::max(max_weight_rank, parameter.shape().rank());
    }
  }
  if (is_normalization(op)) return Stage::normalized;
  const bool has_bias =
      inputs.size() > 2 && op.find("Conv2D") == std::string_view::npos && !op.starts_with("Conv3D");
  if (max_weight_rank < 0 || has_bias) return Stage::none;
  // Keras lowers some einsums to a matmul with a reshaped kernel.
  if (op == "Einsum" || (is_matmul(op) && max_weight_rank > 2)) return Stage::contracted;
  return is_matmul(op) ? Stage::projected : is_convolution(op) ? Stage::convolved : Stage::none;
}

LayerUsage::Stage LayerUsage::record_arithmetic(std::string_view op, const States& inputs) {
  const bool is_sum = op.starts_with("Add");
  Stage result = is_sum ? Stage::sum : Stage::none;
  for (const std::size_t side : {0, 1}) {
    const ValueState& other = inputs[1 - side];
    const Stage stage = other.stage;
    const bool is_in_norm = stage == Stage::deviation || stage == Stage::normalized;
    const bool is_shift = is_sum || (op == "Sub" && side == 0);
    for (const Variable& parameter : inputs[side].parameters) {
      const bool is_per_channel = is_vector(parameter) && parameter.shape().rank() > 0;
      const bool is_scale = op == "Mul" && is_in_norm && is_per_channel;
      const bool is_bias =
          is_shift &&
          (stage == Stage::contracted || (stage == Stage::projected && is_vector(parameter)) ||
           ((is_in_norm || stage == Stage::convolved) && is_per_channel));
      if (is_scale) result = stage;
      if (is_scale || is_bias) record_use(parameter, ParameterUse::layer_weight);
      if ((is_sum || op == "Mul") && other.depends_on_data && is_vector(parameter))
        record_use(parameter, ParameterUse::scale_or_shift);
    }
    if (stage == Stage::deviation && !is_sum && op != "Sub")
      result = inputs[side].depends_on_data ? Stage::normalized : Stage::deviation;
  }
  return result;
}

void LayerUsage::record_node(const ForeignNode& node, ListView<Variable> outputs,
                             bool has_user_rule) {
  // Bounds the work on a long chain of concatenations. A bidirectional LSTM's bias has four.
  constexpr std::size_t max_parameters_per_value = 16;
  const std::string_view op = node.op;
  States inputs(node.inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (node.has(i)) inputs[i] = get_state(node.setting(i));
  }
  if (op == "CastLike") inputs.resize(1);
  if (inputs.empty()) return;
  // A subgraph may read data that is not among the node's inputs.
  ValueState result{.depends_on_data = is_one_of(op, {"If", "Loop", "Scan"}) ||
                                       (!is_one_of(op, {"Shape", "Size", "Rank"}) &&
                                        std::ranges::any_of(inputs, &ValueState::depends_on_data))};
  const Stage first_stage = inputs[0].stage;
  if (has_user_rule) {
    for (const ValueState& input : inputs) {
      for (const Variable& parameter : input.parameters)
        record_use(parameter, ParameterUse::layer_weight);
    }
  }
  if (is_rearrangement(op)) {
    result.stage = first_stage;
    for (const ValueState& input : inputs) {
      for (const Variable& parameter : input.parameters) {
        if (!result.depends_on_data && result.parameters.size() < max_parameters_per_value &&
            std::ranges::none_of(result.parameters,
                                 [&](const Variable& listed) { return listed.is(parameter); }))
          result.parameters.push_back(parameter);
      }
    }
  } else if (is_one_of(op, {"Gather", "GatherV2"})) {
    for (const Variable& table : inputs[0].parameters)
      record_use(table, result.depends_on_data ? ParameterUse::layer_weight
                                               : ParameterUse::position_table);
  } else if (is_layer(op) && result.depends_on_data) {
    result.stage = record_layer(op, inputs);
  } else if (is_one_of(op, {"Add", "AddV2", "Sub", "Mul", "Div", "RealDiv"}) &&
             inputs.size() == 2) {
    result.stage = record_arithmetic(op, inputs);
  } else if ((is_one_of(op, {"Sqrt", "Rsqrt"}) && first_stage == Stage::sum) ||
             (op == "Reciprocal" && first_stage == Stage::deviation)) {
    result.stage = Stage::deviation;
  }
  for (const Variable& output : outputs) {
    result.variable = output;
    states_.try_emplace({&GraphData::of(output), output.index()}, result);
  }
}

}  // namespace gradgraph::interop
