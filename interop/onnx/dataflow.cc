#include "interop/onnx/dataflow.h"

#include <algorithm>

#include "base/hash_map.h"

namespace gradgraph::interop {
namespace {

using Names = std::vector<std::string_view>;

/// The node's inputs, and the outer values that its subgraphs read.
Names find_reads(const onnx::NodeProto& node) {
  Names reads(node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& graph = attribute.g();
    HashSet<std::string_view> local_names;
    Names inner_reads;
    for (const onnx::ValueInfoProto& input : graph.input()) local_names.insert(input.name());
    for (const onnx::TensorProto& tensor : graph.initializer()) local_names.insert(tensor.name());
    for (const onnx::ValueInfoProto& output : graph.output())
      inner_reads.emplace_back(output.name());
    for (const onnx::NodeProto& inner : graph.node()) {
      for (const std::string& output : inner.output()) local_names.insert(output);
      std::ranges::copy(find_reads(inner), std::back_inserter(inner_reads));
    }
    std::ranges::copy_if(inner_reads, std::back_inserter(reads),
                         [&](std::string_view name) { return !local_names.contains(name); });
  }
  std::erase(reads, "");
  return reads;
}

void for_each_subgraph(onnx::NodeProto& node, void (*action)(onnx::GraphProto&)) {
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) action(*attribute.mutable_g());
  }
}

/// A depth-first postorder of the nodes, or nothing if they have a cycle.
std::vector<onnx::NodeProto*> find_postorder(NodeList& nodes) {
  HashMap<std::string_view, int> producers;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& output : nodes[i].output()) producers.try_emplace(output, i);
  }
  enum class State : std::uint8_t { unvisited, in_progress, done };
  std::vector<State> states(nodes.size());
  std::vector<onnx::NodeProto*> order;
  std::vector<int> pending;
  for (int i = nodes.size() - 1; i >= 0; --i) pending.push_back(i);
  while (!pending.empty()) {
    const int index = pending.back();
    if (states[index] != State::unvisited) {
      if (std::exchange(states[index], State::done) != State::done) order.push_back(&nodes[index]);
      pending.pop_back();
      continue;
    }
    states[index] = State::in_progress;
    for (const std::string_view name : find_reads(nodes[index])) {
      const auto producer = producers.find(name);
      if (producer == producers.end()) continue;
      if (states[producer->second] == State::in_progress) return {};
      pending.push_back(producer->second);
    }
  }
  return order;
}

}  // namespace

void sort_topologically(NodeList& nodes) {
  for (onnx::NodeProto& node : nodes)
    for_each_subgraph(node,
                      [](onnx::GraphProto& graph) { sort_topologically(*graph.mutable_node()); });
  const std::vector<onnx::NodeProto*> order = find_postorder(nodes);
  std::copy(order.begin(), order.end(), nodes.pointer_begin());  // NOLINT(modernize-use-ranges)
}

void remove_unused_values(onnx::GraphProto& graph) {
  HashSet<std::string_view> used_names;
  for (const onnx::ValueInfoProto& output : graph.output()) used_names.insert(output.name());
  const auto is_used = [&](const onnx::NodeProto& node) {
    return std::ranges::any_of(node.output(),
                               [&](std::string_view name) { return used_names.contains(name); });
  };
  for (int i = graph.node_size() - 1; i >= 0; --i) {
    if (!is_used(graph.node(i))) continue;
    for_each_subgraph(*graph.mutable_node(i), remove_unused_values);
    for (const std::string_view name : find_reads(graph.node(i))) used_names.insert(name);
  }
  keep_if(*graph.mutable_node(), is_used);
  keep_if(*graph.mutable_initializer(),
          [&](const onnx::TensorProto& tensor) { return used_names.contains(tensor.name()); });
}

}  // namespace gradgraph::interop
