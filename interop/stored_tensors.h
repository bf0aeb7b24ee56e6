// Which variable each tensor stored in a foreign model becomes. Not installed.
#pragma once

#include <deque>

#include "interop/foreign_node.h"
#include "interop/layer_usage.h"

namespace gradgraph::interop {

/// What the file says a stored tensor was in the source model.
enum class TensorOrigin : std::uint8_t {
  unknown,
  folded,    ///< Computed by the exporter from parameters or buffers.
  variable,  ///< A parameter or a buffer.
  parameter,
  frozen_parameter,
  buffer,
  constant,
};

struct TensorInfo {
  TensorOrigin origin = TensorOrigin::unknown;
  /// Whether some node reads it as data, so that a use as a setting cannot make it a constant.
  bool is_data_input = false;
  /// See `VariableData::ambiguity`.
  std::string ambiguity{};
};

/// Whether the last component of `name` is one that frameworks give to a layer's weight or bias.
bool is_weight_name(std::string_view name);

struct StoredTensor {
  std::string name;
  Tensor value;
  TensorInfo info;
  /// Shared by all uses, so that the gradient is the sum over them.
  Variable variable{};
  /// For uses as a running statistic, which must not be trainable.
  Variable statistic{};
};

class StoredTensors {
 public:
  explicit StoredTensors(Graph graph) : graph_(std::move(graph)) {}

  /// The tensor's variable is created on first use.
  ForeignInput add(std::string_view name, Tensor value, TensorInfo info);

  /// Adds the unused tensors as constants, and marks as ambiguous each trainable tensor that the
  /// file does not declare a parameter, unless `usage` shows that it is a layer's weight.
  const std::deque<StoredTensor>& finish(const LayerUsage& usage);

 private:
  Variable get_or_create_variable(StoredTensor& tensor, Role role);
  void mark_transposed_copies();

  Graph graph_;
  std::deque<StoredTensor> tensors_;
};

}  // namespace gradgraph::interop
