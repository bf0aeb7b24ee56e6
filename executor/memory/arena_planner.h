// Packing buffers into one arena: a pure function of sizes and live ranges.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gradgraph::engine {

/// A buffer that is in use from step `first` to step `last`, both included.
struct LiveRange {
  std::int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct ArenaLayout {
  std::vector<std::int64_t> offsets;
  std::int64_t bytes = 0;
  /// The most bytes in use at one step: no layout can be smaller.
  std::int64_t peak_live_bytes = 0;
};

/// Buffers that are in use at once do not overlap, and offsets are aligned. Takes O(n log n) time.
ArenaLayout plan_arena(std::span<const LiveRange> buffers);

}  // namespace gradgraph::engine
