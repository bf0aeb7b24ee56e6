#include "graph/float_type.h"

#include "base/fail.h"
#include "graph/graph_data.h"

namespace gradgraph {

Graph with_float_type(const Graph& graph, DType dtype) {
  if (!is_floating(dtype))
    fail(ErrorCode::dtype_mismatch, "a graph's float type cannot be ", dtype);
  Graph copy = graph.clone();
  GraphData& data = GraphData::of(copy);
  for (VariableData& variable : data.variables) {
    if (!is_floating(variable.type.dtype)) continue;
    variable.type.dtype = dtype;
    if (variable.value.defined()) variable.value = variable.value.cast(dtype);
  }
  for (NodeData& node : data.nodes) {
    for (Attribute& attribute : node.attributes) {
      if (auto* type = std::get_if<DType>(&attribute); type != nullptr && is_floating(*type))
        *type = dtype;
      if (auto* body = std::get_if<Graph>(&attribute)) *body = with_float_type(*body, dtype);
    }
  }
  return copy;
}

}  // namespace gradgraph
