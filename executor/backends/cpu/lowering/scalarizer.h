// Expands single elements of a body's values to dataflow nodes.
#pragma once

#include "executor/backends/cpu/kernels/generated/dataflow.h"
#include "executor/backends/cpu/lowering/block_builder.h"
#include "executor/backends/cpu/passes/loop_nest.h"

namespace gradgraph::engine {

/// An index along one axis: an offset, plus the position of a loop unless that is `unrolled_axis`.
/// A loop never crosses a boundary of a pad or a concatenation, so the offset selects their input.
struct Coordinate {
  std::int64_t offset = 0;
  std::int64_t loop = unrolled_axis;

  friend bool operator==(const Coordinate&, const Coordinate&) = default;
  template <class Hash>
  // NOLINTNEXTLINE(readability-identifier-naming)
  friend Hash AbslHashValue(Hash hash, const Coordinate& coordinate) {
    return Hash::combine(std::move(hash), coordinate.offset, coordinate.loop);
  }
};
using ElementIndex = absl::InlinedVector<Coordinate, 4>;

/// `first` with each combination of offsets along its unrolled axes, in row-major order.
std::vector<ElementIndex> enumerate_unrolled_indices(const ElementIndex& first, const Sizes& shape);

/// The buffers that a generated kernel accesses, and its pointers into them.
class StreamTable {
 public:
  explicit StreamTable(std::size_t loop_count) : loop_count_(loop_count) {}

  std::size_t get_loop_count() const { return loop_count_; }
  /// A load of the element, or a store of `stored` to it.
  generated::DataflowNode make_access(const View& view, const ElementIndex& index,
                                      generated::NodeId stored = generated::no_node);

  /// One view of each buffer.
  Views operands;
  std::vector<bool> is_written;
  std::vector<generated::Stream> streams;

 private:
  std::size_t loop_count_;
  HashMap<int, std::size_t> operand_indices_;
  HashMap<std::pair<std::size_t, Sizes>, int> stream_indices_;
};

/// The order that moves `axis` last.
Sizes get_order_with_last_axis(int rank, int axis);

class Scalarizer {
 public:
  /// An input's view may have one more leading axis than its value, which follows loop 0.
  Scalarizer(BlockBuilder& builder, const Program& body, std::span<const View> inputs, DType dtype,
             StreamTable& table);

  generated::Dataflow& get_dataflow() { return dataflow_; }
  /// A reduction is not applied along an axis whose coordinate has a loop.
  generated::NodeId evaluate(ValueId id, const ElementIndex& index);

 private:
  /// Packs a view whose vectors are strided, if an outer loop reads them repeatedly.
  View pack_if_reused(const View& view, const ElementIndex& index);
  generated::NodeId evaluate_source(ValueId id, ElementIndex index);
  generated::NodeId evaluate_instruction(const Instruction& instruction, ElementIndex index);
  generated::NodeId evaluate_broadcast(ValueId id, const ElementIndex& index);
  generated::NodeId evaluate_reshape(const Instruction& reshape, const ElementIndex& index);
  generated::NodeId evaluate_pad(const Instruction& pad, ElementIndex index);
  generated::NodeId evaluate_reduction(const Instruction& reduction, const ElementIndex& index);
  generated::NodeId evaluate_matmul(const Instruction& matmul, const ElementIndex& index);

  BlockBuilder& builder_;
  const Program& body_;
  DType dtype_;
  StreamTable& table_;
  generated::Dataflow dataflow_;
  HashMap<ValueId, const View*> input_views_;
  HashMap<std::pair<ValueId, ElementIndex>, generated::NodeId> elements_;
};

}  // namespace gradgraph::engine
