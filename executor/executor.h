// Running a graph.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "../graph/feed.h"
#include "../graph/graph.h"
#include "profile.h"
#include "ranks.h"

namespace gradgraph {

namespace engine {
class PlanCache;
}

/// Whether batch norm uses and tracks the batch's statistics, and which input `if_training`
/// selects.
enum class Mode : std::uint8_t { inference, training };

/// Options of one run. To stop a run early, see CancelScope.
struct RunOptions {
  Mode mode = Mode::inference;
  /// Refuses shapes that take far more work to compute than the graph's size suggests. A run counts
  /// only those that depend on constants alone, as the others are part of its own work.
  bool limit_planning = true;
};

/// Options for all of an executor's plans.
struct ExecutorOptions {
  /// 0 is OMP_NUM_THREADS, or else every core that the affinity mask and a container's CPU quota
  /// allow. The maximum is 1024.
  int threads = 0;
  /// If false, each op runs separately, as written, which helps to isolate bugs.
  bool optimize = true;
  /// Beyond this many plans, the least recently used is evicted.
  std::size_t cached_plans = 32;
  /// Lets f32 matmuls and convolutions round their operands to bf16, if the device has bf16
  /// arithmetic.
  bool mixed_precision = false;
  /// If not 0, the maximum `arena_bytes` of a plan. Values are then recomputed instead of stored,
  /// with bit-identical results. A plan that cannot fit is refused.
  std::int64_t memory_limit = 0;
  /// Processes over which each run is partitioned, along the feeds' first axis. Each is fed the
  /// full batch, and gets the full results.
  std::shared_ptr<Ranks> ranks{};
  /// Fills each buffer with NaN before and after its use, and fails if a step writes past its end.
  /// That is slow, and is for testing kernels.
  bool check_memory = false;
  /// Where plans run. Parameters stay there between runs, and results come back to the host.
  Device device{};
};

/// The steps and the memory of a plan.
struct PlanSummary {
  /// Each step with its result and kernel, and then the arena's size.
  std::string text;
  /// The memory that each concurrent run needs, besides feeds, parameters and results.
  std::int64_t arena_bytes = 0;
  /// The maximum number of arena bytes that are live at once.
  std::int64_t peak_live_bytes = 0;
};

/// Makes a plan for each new combination of fetches, fed shapes and mode, and replays it. Every
/// method may be called from many threads at once. A run that throws changes no parameter.
class Executor {
 public:
  /// Plans nothing yet. Nodes that are added to the graph later can be run too.
  explicit Executor(Graph graph, const ExecutorOptions& options = {});
  Executor(Executor&&) noexcept;
  Executor& operator=(Executor&&) noexcept;
  ~Executor();

  /// One new tensor for each fetch. Only the placeholders that they need must be fed.
  std::vector<Tensor> run(ListView<Variable> fetches, ListView<Feed> feeds = {},
                          RunOptions options = {}) const;

  /// Writes into `results` and allocates nothing. They must have the fetches' types, and share no
  /// memory with the feeds or each other.
  void run_into(ListView<Tensor> results, ListView<Variable> fetches, ListView<Feed> feeds = {},
                RunOptions options = {}) const;

  /// The plan for this run, without executing it. It computes only what shapes depend on.
  PlanSummary plan(ListView<Variable> fetches, ListView<Feed> feeds = {},
                   RunOptions options = {}) const;

  /// Executes the run, assignments included, and times each step.
  Profile profile(ListView<Variable> fetches, ListView<Feed> feeds = {},
                  RunOptions options = {}) const;

 private:
  std::unique_ptr<engine::PlanCache> cache_;
};

/// Computes one variable. It plans anew in each call, so use an Executor in a loop.
Tensor eval(const Variable& variable, ListView<Feed> feeds = {}, RunOptions options = {});

}  // namespace gradgraph
