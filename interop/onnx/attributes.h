// Conversion and validation of an ONNX node's attributes. Not installed.
#pragma once

#include <onnx/defs/schema.h>

#include "interop/foreign_node.h"

namespace gradgraph::interop {

/// For any attribute but a tensor or a graph.
ForeignAttribute convert_attribute(const onnx::AttributeProto& attribute);

/// Checks a node against its op's schema, except for the deviations that exporters are known to
/// write and whose meaning is clear.
void verify_node(const onnx::OpSchema& schema, const onnx::NodeProto& node);

/// ONNX's function bodies treat an unknown string value as the default, so this rejects one.
void validate_string_attributes(const onnx::NodeProto& node);

}  // namespace gradgraph::interop
