// Name resolution for ONNX graphs, subgraphs and function bodies. Not installed.
#pragma once

#include "base/fail.h"
#include "base/hash_map.h"
#include "interop/foreign_node.h"
#include "interop/onnx/tensors.h"

namespace gradgraph::interop {

/// A function may call itself, and a subgraph may be its own attribute.
inline constexpr int max_scope_depth = 64;

using Attributes = HashMap<std::string, onnx::AttributeProto>;

/// The values of a graph or of a function's body.
struct Scope {
  const ForeignInput& find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const auto found = scope->values.find(name); found != scope->values.end())
        return found->second;
    }
    fail(ErrorCode::damaged_file, "'", name, "' is used before it is defined");
  }

  /// For a value that is required, unlike a function's optional input.
  Variable get_result(std::string_view name) const {
    const ForeignInput& value = find(name);
    if (!value)
      fail(ErrorCode::damaged_file, "the output '", name, "' is an input that was left out");
    return value(Role::weight);
  }

  int get_inner_depth() const {
    if (depth == max_scope_depth)
      fail(ErrorCode::out_of_range, "functions and subgraphs cannot nest more than ",
           max_scope_depth, " deep");
    return depth + 1;
  }

  const Scope* outer = nullptr;
  /// For a function body, the attributes of the call.
  const Attributes* attributes = nullptr;
  int opset = 0;
  int depth = 0;
  HashMap<std::string, ForeignInput> values{};
};

}  // namespace gradgraph::interop
