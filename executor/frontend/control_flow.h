// Translating control flow nodes to instructions.
#pragma once

#include "executor/ir/builder.h"
#include "graph/differential_function.h"

namespace gradgraph::engine {

struct SpecializedBody {
  Program program;
  TensorTypes results;
};

/// Specializes one of the node's bodies. The first `varying_count` arguments change from step to
/// step, and the others are the node's inputs.
using BodyMaker = absl::FunctionRef<SpecializedBody(const Graph& body, const TensorTypes& arguments,
                                                    std::size_t varying_count)>;

/// The outputs of a scan, a while loop or a cond, or nullopt for any other node.
std::optional<ValueIds> translate_control_flow(Builder& builder, const Node& node,
                                               const ValueIds& inputs, BodyMaker make_body);

}  // namespace gradgraph::engine
