#include "interop/onnx/attributes.h"

#include "base/fail.h"

namespace gradgraph::interop {

ForeignAttribute convert_attribute(const onnx::AttributeProto& attribute) {
  switch (attribute.type()) {
    case onnx::AttributeProto::INT:
      if (attribute.name() == "axes") return Integers{attribute.i()};
      return attribute.i();
    case onnx::AttributeProto::FLOAT: return double{attribute.f()};
    case onnx::AttributeProto::STRING: return std::string(attribute.s());
    case onnx::AttributeProto::INTS:
      return Integers(attribute.ints().begin(), attribute.ints().end());
    case onnx::AttributeProto::FLOATS:
      return std::vector<double>(attribute.floats().begin(), attribute.floats().end());
    case onnx::AttributeProto::STRINGS:
      return std::vector<std::string>(attribute.strings().begin(), attribute.strings().end());
    // Only Optional has one, for the element type of an empty optional.
    case onnx::AttributeProto::TYPE_PROTO: return std::string();
    default:
      fail(ErrorCode::invalid_argument, "the attribute '", attribute.name(),
           "' has a type that is not supported");
  }
}

void verify_node(const onnx::OpSchema& schema, const onnx::NodeProto& node) {
  // PyTorch 0.4 wrote Upsample's scales as an attribute under opset 9. The rule reads both forms.
  if (schema.Deprecated() || node.op_type() == "Upsample") return;
  const auto is_single_axis = [](const onnx::AttributeProto& attribute) {
    return attribute.name() == "axes" && attribute.type() == onnx::AttributeProto::INT;
  };
  if (std::ranges::none_of(node.attribute(), is_single_axis)) return schema.Verify(node);
  onnx::NodeProto repaired = node;
  for (onnx::AttributeProto& attribute : *repaired.mutable_attribute()) {
    if (!is_single_axis(attribute)) continue;
    attribute.add_ints(attribute.i());
    attribute.set_type(onnx::AttributeProto::INTS);
  }
  schema.Verify(repaired);
}

void validate_string_attributes(const onnx::NodeProto& node) {
  ForeignNode validator;
  for (const onnx::AttributeProto& attribute : node.attribute())
    validator.attributes[attribute.name()] = std::string(attribute.s());
  validator.choice("reduction", {"mean", "sum", "none"});
  validator.choice("activation", {"none", "silu", "swish"});
  validator.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
}

}  // namespace gradgraph::interop
