// Sorting and pruning the nodes of an ONNX graph by their data dependencies. Not installed.
#pragma once

#include <onnx/onnx_pb.h>

#include <algorithm>

namespace gradgraph::interop {

using NodeList = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

/// Removes the messages that `is_used` rejects, and keeps the order of the others.
template <class Message, class Predicate>
void keep_if(google::protobuf::RepeatedPtrField<Message>& messages, const Predicate& is_used) {
  const auto end = std::stable_partition(messages.pointer_begin(), messages.pointer_end(),
                                         [&](const Message* message) { return is_used(*message); });
  const auto count = static_cast<int>(end - messages.pointer_begin());
  messages.DeleteSubrange(count, messages.size() - count);
}

/// Sorts the nodes, and those of their subgraphs, topologically. A list that is already sorted or
/// that has a cycle keeps its order.
void sort_topologically(NodeList& nodes);

/// Removes the nodes and initializers on which no output depends, in subgraphs too. The nodes must
/// be in topological order.
void remove_unused_values(onnx::GraphProto& graph);

}  // namespace gradgraph::interop
