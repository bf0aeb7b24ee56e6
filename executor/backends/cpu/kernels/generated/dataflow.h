// The input of the code generator: loops around straight-line code on scalars or vectors.
#pragma once

#include <array>
#include <vector>

#include "base/hash_map.h"
#include "executor/backends/cpu/kernels/generated/vector_program.h"
#include "executor/ir/view.h"

namespace gradgraph::engine::generated {

inline constexpr std::int64_t vector_bytes = 32;

/// A pointer into an operand, which the loops advance.
struct Stream {
  std::size_t operand;
  /// In bytes, for each loop axis.
  Sizes strides;
  /// Whether it points at whole vectors, though the innermost loop does not advance it.
  bool has_fixed_vectors = false;
};

using NodeId = int;
inline constexpr NodeId no_node = -1;

struct DataflowNode {
  Operation operation;
  std::array<NodeId, 3> arguments{no_node, no_node, no_node};
  /// The bits of a constant, the byte offset of a load or a store, or the function of a call.
  std::int64_t immediate = 0;
  int stream = -1;

  bool is_store() const {
    return operation == Operation::store || operation == Operation::store_bool;
  }

  friend bool operator==(const DataflowNode&, const DataflowNode&) = default;
  template <class Hash>
  // NOLINTNEXTLINE(readability-identifier-naming)
  friend Hash AbslHashValue(Hash hash, const DataflowNode& node) {
    return Hash::combine(std::move(hash), node.operation, node.arguments, node.immediate,
                         node.stream);
  }
};

/// Straight-line code in SSA form. It merges equal nodes and folds identities.
class Dataflow {
 public:
  /// `dtype` is f32 or f64.
  explicit Dataflow(DType dtype) : dtype_(dtype) {}

  NodeId add(const DataflowNode& node);
  NodeId add(Operation operation, NodeId a, NodeId b = no_node, NodeId c = no_node) {
    return add({operation, {a, b, c}});
  }
  NodeId add_number(double value);
  NodeId add_bool(bool value) {
    return add({.operation = Operation::constant, .immediate = -value});
  }
  /// `argument_dtype` is that of the last argument: bool, or the dataflow's dtype.
  NodeId add_map(ElementwiseOp function, DType argument_dtype, std::array<NodeId, 3> arguments);
  /// Combines the terms pairwise.
  NodeId add_reduction(ElementwiseOp function, absl::Span<const NodeId> terms);

  /// The nodes that the stores need, in execution order, with products contracted into sums.
  /// Independent calls of one function are adjacent. The last `final_store_count` nodes, which are
  /// stores, stay last.
  std::vector<DataflowNode> schedule(std::size_t final_store_count = 0) const;

 private:
  NodeId add_bool_map(ElementwiseOp function, NodeId a, NodeId b);
  /// Replays the function's definition, which the map kernels share.
  NodeId add_traced_map(ElementwiseOp function, std::array<NodeId, 3> arguments);
  NodeId add_simplified(Operation operation, std::array<NodeId, 3> arguments);

  DType dtype_;
  std::vector<DataflowNode> nodes_;
  HashMap<DataflowNode, NodeId> ids_;
  HashMap<ElementwiseOp, VectorProgram> definitions_;
};

/// Straight-line code, or else a loop.
struct Statement {
  std::vector<DataflowNode> nodes{};
  /// Whether each node holds a vector of consecutive indices of the last loop axis.
  bool is_vectorized = false;

  std::vector<Statement> body{};
  int axis = 0;
  /// The iteration count. For axis 0 it is the generated function's argument instead.
  std::int64_t count = 0;
  /// The indices by which each iteration advances.
  std::int64_t step = 1;
};

}  // namespace gradgraph::engine::generated
