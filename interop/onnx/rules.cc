#include "interop/onnx/rules.h"

#include <absl/cleanup/cleanup.h>

#include "interop/onnx/tensors.h"

namespace gradgraph::interop {
namespace {

const ImportRules* make_rules(bool is_from_pytorch) {
  RuleTable table;
  for (const auto add :
       {add_common_rules, add_onnx_elementwise_rules, add_onnx_shape_rules, add_onnx_index_rules,
        add_onnx_window_rules, add_onnx_sampling_rules, add_onnx_layer_rules,
        add_onnx_recurrent_rules, add_onnx_control_rules, add_onnx_quantized_rules,
        add_onnx_spectral_rules, add_microsoft_layer_rules, add_microsoft_attention_rules,
        add_microsoft_quantized_rules})
    add(table);
  add_onnx_resize_rules(table, is_from_pytorch);
  // Before opset 7 added the attribute, PyTorch's models counted the padding by default.
  if (is_from_pytorch) {
    table.add("AveragePool", [rule = table.rules.at("AveragePool")](ForeignNode& node) {
      if (node.version < 7) node.attributes.try_emplace("count_include_pad", std::int64_t{1});
      return rule(node);
    });
  }
  return new ImportRules(std::move(table.rules));
}

}  // namespace

const ImportRules& get_onnx_rules(std::string_view producer) {
  static const std::array rules{make_rules(false), make_rules(true)};
  return *rules.at(producer == "pytorch" ? 1 : 0);
}

Variables apply_standard_rule(const std::string& op, ForeignNode& node, const Variables& inputs) {
  const absl::Cleanup restore_node = [&node, own_op = node.op, own_inputs = node.inputs]() mutable {
    node.op = std::move(own_op);
    node.inputs = std::move(own_inputs);
  };
  node.op = op;
  node.inputs.clear();
  for (const Variable& input : inputs)
    node.inputs.push_back(input.defined() ? Importer::wrap_variable(input) : nullptr);
  return get_onnx_rules("").at(op)(node);
}

DType convert_onnx_dtype(std::int64_t data_type) { return from_onnx(data_type); }

}  // namespace gradgraph::interop
