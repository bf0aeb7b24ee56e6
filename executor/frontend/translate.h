// Translating graph ops to instructions.
#pragma once

#include "executor/ir/builder.h"
#include "graph/node.h"

namespace gradgraph::engine {

/// Between ops, narrow floats are held as f32. Only casts, results and parameters are rounded.
inline DType get_compute_dtype(DType dtype) { return is_narrow_float(dtype) ? DType::f32 : dtype; }

/// Adds the instructions for a node whose shapes and static inputs are all known, and returns its
/// outputs, or nullopt if the op has no primitive. `inputs` omits the static ones. Errors at run
/// time name `user_node`: the user's node that this one is part of.
std::optional<ValueIds> translate(Builder& builder, const Node& node, const ValueIds& inputs,
                                  const Node& user_node);

}  // namespace gradgraph::engine
