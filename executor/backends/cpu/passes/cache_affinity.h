// Tracks the axis along which each value was last split across cores.
#pragma once

#include "base/hash_map.h"
#include "executor/ir/primitive.h"

namespace gradgraph::engine {

/// Writing a cache line that another core has read takes 6 times as long as writing one's own, so a
/// value is best split along the same axis each time.
class CacheAffinity {
 public:
  explicit CacheAffinity(const Program& program);

  /// Records that the instruction runs on several threads with this split.
  void record_split(const Instruction& instruction, const Split& split);
  /// 1 if the value's memory was last split along this axis, -1 if along another, and otherwise 0.
  int get_axis_affinity(ValueId id, int axis) const;
  /// The size of the contiguous blocks that a split along this axis divides.
  std::int64_t get_contiguous_bytes(ValueId id, int axis) const;
  bool is_scattered_into(ValueId id) const { return scattered_.contains(id); }

 private:
  /// The value that `id` is a transpose of, or itself, and the same axis there.
  std::pair<ValueId, int> resolve_transpose(ValueId id, int axis) const;

  const Program& program_;
  HashMap<ValueId, std::pair<ValueId, Sizes>> transposes_;
  HashMap<ValueId, int> axes_;
  HashSet<ValueId> scattered_;
};

}  // namespace gradgraph::engine
