// Finds the stored tensors that a foreign model uses as the weights of layers. Not installed.
#pragma once

#include "base/hash_map.h"
#include "interop/foreign_node.h"

namespace gradgraph::interop {

/// In increasing order of evidence that the tensor is a weight.
enum class ParameterUse : std::uint8_t {
  other,
  scale_or_shift,  ///< A vector that multiplies or is added to data outside a layer.
  position_table,  ///< Gathered by indices that do not depend on the data.
  layer_weight,    ///< Of a dense, convolutional, recurrent, normalization or embedding layer.
};

/// A forward dataflow analysis over the nodes, by their ONNX and TensorFlow op names.
class LayerUsage {
 public:
  /// Call it for each node in topological order. All parameters that a node reads count as
  /// weights if `has_user_rule` is set, since that rule has requested their roles.
  void record_node(const ForeignNode& node, ListView<Variable> outputs, bool has_user_rule);

  /// The strongest use of `parameter` so far.
  ParameterUse get_use(const Variable& parameter) const;

 private:
  /// The position of a value within a layer that the exporter has decomposed.
  enum class Stage : std::uint8_t {
    none,
    sum,         ///< May be variance + epsilon.
    deviation,   ///< The square root of a sum, or a multiple of its reciprocal.
    normalized,  ///< A scale and an offset may follow.
    convolved,   ///< A bias vector may follow.
    projected,   ///< A bias vector or scalar may follow.
    contracted,  ///< By an einsum. A bias of any shape may follow.
  };

  struct ValueState {
    /// Keeps a body's graph, whose address is part of the key, alive.
    Variable variable{};
    bool depends_on_data = false;
    Stage stage = Stage::none;
    /// The parameters of which the value is only a rearrangement.
    Variables parameters{};
  };
  using States = std::vector<ValueState>;

  ValueState get_state(const Variable& variable) const;
  void record_use(const Variable& parameter, ParameterUse use);
  Stage record_layer(std::string_view op, const States& inputs);
  Stage record_arithmetic(std::string_view op, const States& inputs);

  HashMap<std::pair<const GraphData*, int>, ValueState> states_;
  /// By the parameter's index.
  HashMap<int, ParameterUse> uses_;
};

}  // namespace gradgraph::interop
