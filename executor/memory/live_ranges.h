// When each buffer is live, and which buffers share memory in place.
#pragma once

#include "executor/memory/arena_planner.h"
#include "executor/memory/step_list.h"

namespace gradgraph::engine {

struct LiveRanges {
  std::vector<LiveRange> ranges;
  /// For each buffer, the one whose memory it reuses, or itself.
  std::vector<int> alias_roots;
};

/// Moves the results of the initialization steps out of the arena, to the slots from `first_slot`
/// on. Returns those buffers with their sizes.
std::vector<std::pair<int, std::int64_t>> extract_persistent_buffers(StepList& list,
                                                                     std::int64_t first_slot);

LiveRanges find_live_ranges(const StepList& list);

}  // namespace gradgraph::engine
