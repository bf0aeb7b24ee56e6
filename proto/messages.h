// Conversion between graphs and the schema's messages. Not installed.
#pragma once

#include "gradgraph/graph.pb.h"
#include "graph/graph.h"

namespace gradgraph {

/// With `streamed`, large tensors are appended to it and the message only describes them. The
/// caller holds the graph's state mutex.
void write_graph(const Graph& graph, schema::Graph& message, std::vector<Tensor>* streamed);

/// The types of the message's streamed tensors, in the order of their data.
std::vector<TensorType> list_streamed_types(const schema::Graph& message);

/// `streamed` has one tensor for each of `list_streamed_types`, of which the graph takes ownership.
Graph read_graph(const schema::Graph& message, std::span<const Tensor> streamed);

}  // namespace gradgraph
