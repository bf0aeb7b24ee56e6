#include "interop/onnx/origins/origins.h"

#include <absl/strings/strip.h>

namespace gradgraph::interop {
namespace {

/// The inputs that the import rules read with `Role::setting`, or only for their type.
bool is_setting_input(const ConsumerIndex::Use& use) {
  constexpr std::array<std::pair<std::string_view, int>, 17> first_settings{
      {{"Pow", 1},
       {"QuantizeLinear", 1},
       {"DequantizeLinear", 1},
       {"QLinearConv", 0},
       {"QLinearMatMul", 0},
       {"STFT", 1},
       {"Clip", 1},
       {"Pad", 1},
       {"Resize", 1},
       {"Upsample", 1},
       {"Dropout", 1},
       {"CastLike", 1},
       {"OneHot", 1},
       {"NonMaxSuppression", 2},
       {"Range", 0},
       {"EyeLike", 0},
       {"RandomUniformLike", 0}}};
  // A function or a user's rule decides when it is applied.
  if (!use.node->domain().empty() && use.node->domain() != "ai.onnx") return true;
  return std::ranges::any_of(first_settings, [&](const auto& entry) {
    return use.node->op_type() == entry.first && use.input >= entry.second;
  });
}

void read_own_origins(const onnx::ModelProto& model, InitializerOrigins& origins) {
  for (const onnx::StringStringEntryProto& entry : model.metadata_props()) {
    std::string_view name = entry.key();
    if (absl::ConsumePrefix(&name, ambiguity_key_prefix)) {
      origins.tensors[std::string(name)].ambiguity = entry.value();
    } else if (absl::ConsumePrefix(&name, origin_key_prefix)) {
      origins.tensors[std::string(name)].origin =
          entry.value() == "parameter" ? TensorOrigin::parameter
          : entry.value() == "frozen"  ? TensorOrigin::frozen_parameter
                                       : TensorOrigin::buffer;
    }
  }
}

}  // namespace

void ConsumerIndex::add_graph(const onnx::GraphProto& graph) {
  for (const onnx::NodeProto& node : graph.node()) {
    nodes_.push_back(&node);
    for (int i = 0; i < node.input_size(); ++i) uses_[node.input(i)].push_back({&node, i});
    for (const onnx::AttributeProto& attribute : node.attribute()) add_graph(attribute.g());
  }
}

std::span<const ConsumerIndex::Use> ConsumerIndex::get_uses(std::string_view value) const {
  const auto found = uses_.find(value);
  return found == uses_.end() ? std::span<const Use>() : found->second;
}

InitializerOrigins find_initializer_origins(const onnx::ModelProto& model) {
  const ConsumerIndex consumers(model.graph());
  InitializerOrigins origins;
  for (const onnx::NodeProto* node : consumers.nodes()) {
    for (int i = 0; i < node->input_size(); ++i) {
      if (!is_setting_input({node, i}))
        origins.tensors[std::string(node->input(i))].is_data_input = true;
    }
  }
  if (!read_dynamo_origins(model.graph(), consumers, origins) && model.producer_name() == "pytorch")
    infer_torchscript_origins(model.graph(), consumers, origins);
  read_own_origins(model, origins);
  return origins;
}

}  // namespace gradgraph::interop
