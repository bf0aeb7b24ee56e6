// What an ONNX file says about the origin of its initializers. Not installed.
#pragma once

#include <onnx/onnx_pb.h>

#include "base/hash_map.h"
#include "interop/stored_tensors.h"

namespace gradgraph::interop {

/// The prefixes of the model metadata keys that `save_onnx` writes. A tensor's name follows.
inline constexpr std::string_view origin_key_prefix = "gradgraph.origin:";
inline constexpr std::string_view ambiguity_key_prefix = "gradgraph.ambiguity:";

struct InitializerOrigins {
  HashMap<std::string, TensorInfo> tensors;
  /// For each Identity node that aliases a deduplicated initializer, by its output: the name of
  /// the tensor whose variable it shares, or its own name if it is an independent copy.
  HashMap<std::string, std::string> aliases;
};

/// Replaces each Constant node of the main graph that may hold a weight by an initializer.
void convert_constant_weights(onnx::ModelProto& model);

InitializerOrigins find_initializer_origins(const onnx::ModelProto& model);

/// The nodes of a graph and of its subgraphs, and the consumers of each value.
class ConsumerIndex {
 public:
  struct Use {
    const onnx::NodeProto* node;
    int input;
  };

  explicit ConsumerIndex(const onnx::GraphProto& graph) { add_graph(graph); }

  const std::vector<const onnx::NodeProto*>& nodes() const { return nodes_; }
  std::span<const Use> get_uses(std::string_view value) const;

 private:
  void add_graph(const onnx::GraphProto& graph);

  std::vector<const onnx::NodeProto*> nodes_;
  HashMap<std::string_view, std::vector<Use>> uses_;
};

/// Empty if `message` has no such metadata entry.
template <class Message>
std::string_view find_metadata(const Message& message, std::string_view key) {
  for (const onnx::StringStringEntryProto& entry : message.metadata_props()) {
    if (entry.key() == key) return entry.value();
  }
  return {};
}

/// For `torch.onnx.export(dynamo=True)`. Returns false if the graph lacks that exporter's metadata.
bool read_dynamo_origins(const onnx::GraphProto& graph, const ConsumerIndex& consumers,
                         InitializerOrigins& origins);
/// For `torch.onnx.export(dynamo=False)`, which leaves only names.
void infer_torchscript_origins(const onnx::GraphProto& graph, const ConsumerIndex& consumers,
                               InitializerOrigins& origins);

}  // namespace gradgraph::interop
