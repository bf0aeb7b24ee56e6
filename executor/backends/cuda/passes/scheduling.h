// Ordering steps into stages, and grouping those that one set of thread blocks runs in sequence.
#pragma once

#include "executor/backends/cuda/passes/partitioning.h"

namespace gradgraph::engine::cuda {

/// Tasks, scatters and control flow that need no barrier across the grid between them.
struct Group {
  std::vector<const Step*> steps;
  /// Empty for one task or scatter whose elements are spread over any number of blocks.
  std::optional<Partitioning> partitioning{};
  std::int64_t tile_size = 1;
  double time = 0;
};

struct Stage;
using Stages = std::vector<Stage>;

/// Control flow that launches its bodies from the host.
struct HostLoop {
  const ControlFlow* flow;
  std::vector<Stages> bodies;
};

/// Mutually independent work, which starts when the stage before it has ended.
struct Stage {
  std::vector<Group> groups;
  std::vector<const Call*> calls;
  std::vector<HostLoop> loops;
};

/// Puts each step into the earliest stage. With `fuses`, a step joins the groups that it depends on
/// if the cost model prefers that to a launch. The result points into `steps`.
Stages schedule_steps(const Steps& steps, const Resources& resources, const GpuProperties& gpu,
                      bool fuses);

}  // namespace gradgraph::engine::cuda
