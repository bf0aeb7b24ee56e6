// The kernel that runs a block many times: a scan's steps, or a tiled region's tiles.
#pragma once

#include "executor/backends/cpu/lowering/block_builder.h"

namespace gradgraph::engine {

/// A row of partial results, which starts each segment or each thread's work as an identity.
struct Accumulator {
  View rows;
  LoopStrides strides;
  Tensor identity;
};

/// How a loop depends on its bool condition.
enum class Control : std::uint8_t {
  none,
  conditional,  ///< The first body runs once if it is true, and else the second.
  while_loop,   ///< The body runs while it is true.
};

struct LoopSpec {
  std::string name;
  /// A second body, if there is one, runs the last iteration.
  std::vector<Schedule> bodies{};
  std::int64_t count = 0;
  /// Each segment is a range of iterations, and each thread takes a range of segments.
  int threads = 1;
  std::int64_t segments = 1;
  std::vector<Accumulator> accumulators{};
  /// Whether a profile times the steps inside.
  bool profile_children = false;
  Control control = Control::none;
  View condition{};
};

void add_loop(BlockBuilder& builder, LoopSpec spec);

}  // namespace gradgraph::engine
