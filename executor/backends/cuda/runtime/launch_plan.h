// A compiled program for the GPU: prepared launches, and the addresses of their buffers.
#pragma once

#include "executor/backends/cuda/passes/scheduling.h"
#include "executor/memory/step_list.h"

namespace gradgraph::engine::cuda {

struct Launch;
/// Launches that may run concurrently.
using LaunchStage = std::vector<Launch>;

struct Launch {
  struct Operand {
    int buffer;
    std::int64_t offset = 0;
  };

  std::string name;
  std::string kernel;
  std::vector<Operand> operands{};
  /// Root buffers.
  std::vector<int> written_buffers{};

  /// Set for a generated kernel or a library call.
  std::shared_ptr<const Operation> operation{};
  /// Set for an instruction that runs on the host.
  std::shared_ptr<const Call> host_call{};
  /// Set for control flow that the host drives. It lacks its bodies, which follow.
  std::shared_ptr<const ControlFlow> flow{};
  std::vector<std::vector<LaunchStage>> bodies{};
};

struct LaunchPlan {
  /// One execution of a stage. Under a memory limit, a stage may have several.
  struct Execution {
    std::size_t stage;
    /// The arena offset of each temporary that the stage uses.
    std::vector<std::pair<int, std::int64_t>> arena_offsets{};
    bool is_rematerialized = false;
  };

  Resources resources;
  std::vector<LaunchStage> stages{};
  std::vector<Execution> initialization{};
  std::vector<Execution> main{};
  std::int64_t arena_bytes = 0;
  std::int64_t peak_live_bytes = 0;
  /// The results of the initialization, which lie outside the arena, and their sizes.
  std::vector<std::pair<int, std::int64_t>> persistent_buffers{};
  std::int64_t invariant_bytes = 0;
};

/// Schedules the steps, generates and compiles their kernels, and plans the arena.
LaunchPlan make_launch_plan(const Steps& initialization, const Steps& main, Resources resources,
                            Gpu& gpu, const CompileOptions& options);

/// Calls `visit` for the launch, and for each in its bodies, with the depth of nesting.
void visit_launches(const Launch& launch, absl::FunctionRef<void(const Launch&, int depth)> visit,
                    int depth = 0);

}  // namespace gradgraph::engine::cuda
