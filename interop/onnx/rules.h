// The import rules for ONNX's ops, by family. Not installed.
//
// An op without a rule is expanded by the function that ONNX's own schema gives for it.
#pragma once

#include "interop/importer.h"
#include "interop/layers.h"
#include "ops/extent.h"
#include "ops/extent_forms.h"
#include "ops/ops.h"

namespace gradgraph::interop {

/// All the rules, for a model whose `producer_name` is `producer`.
const ImportRules& get_onnx_rules(std::string_view producer);

void add_onnx_elementwise_rules(RuleTable& table);
void add_onnx_shape_rules(RuleTable& table);
void add_onnx_index_rules(RuleTable& table);
void add_onnx_window_rules(RuleTable& table);
void add_onnx_sampling_rules(RuleTable& table);
/// PyTorch aligns corners by the rounded output size, and ONNX by the size before rounding.
void add_onnx_resize_rules(RuleTable& table, bool is_from_pytorch);
void add_onnx_layer_rules(RuleTable& table);
void add_onnx_recurrent_rules(RuleTable& table);
void add_onnx_control_rules(RuleTable& table);
void add_onnx_quantized_rules(RuleTable& table);
void add_onnx_spectral_rules(RuleTable& table);
/// These three are for ONNX Runtime's domain, com.microsoft.
void add_microsoft_layer_rules(RuleTable& table);
void add_microsoft_attention_rules(RuleTable& table);
void add_microsoft_quantized_rules(RuleTable& table);

/// Runs the rule of the standard op `op` with the attributes of `node`, on other inputs.
Variables apply_standard_rule(const std::string& op, ForeignNode& node, const Variables& inputs);

/// Undefined if the input is omitted.
inline Variable find_input(const ForeignNode& node, std::size_t input, Role role = Role::weight) {
  return node.has(input) ? node.input(input, role) : Variable();
}

/// x plus an input, unless that is omitted.
inline Variable add_optional_input(const Variable& x, const ForeignNode& node, std::size_t input) {
  return node.has(input) ? x + node[input] : x;
}

/// A list that older opsets give as an attribute and newer ones as an input.
inline std::optional<Variable> get_list_argument(ForeignNode& node, const std::string& attribute,
                                                 std::size_t input) {
  if (const std::optional<Integers> values = node.find<Integers>(attribute))
    return node.graph.constant(Tensor::from(*values));
  return node.has(input) ? std::optional(node.setting(input)) : std::nullopt;
}

/// An input of one element, with rank 0.
inline Variable get_scalar_setting(const ForeignNode& node, std::size_t input) {
  Variable value = node.setting(input);
  if (value.shape() == Shape{}) return value;
  return value.kind() == VariableKind::constant
             ? Graph(node.graph).constant(value.value().reshaped({}))
             : reshape(value, Shape{});
}

/// Converts a TensorProto.DataType code.
DType convert_onnx_dtype(std::int64_t data_type);

}  // namespace gradgraph::interop
