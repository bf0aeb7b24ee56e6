// The training steps that a graph holds: naming one, and finding the run to continue. Not
// installed.
#pragma once

#include "graph/graph.h"

namespace gradgraph {

/// What a run of one batch fetches. Both are the loss, with the batch's effects.
struct StepFetch {
  /// Fails if a gradient is large enough that an updated value might overflow.
  Variable fast{};
  /// Checks each updated value instead, which takes another pass over them. It is `fast` itself if
  /// that does so already.
  Variable checked{};
};

/// All of it is named within `scope`, so that a saved graph holds it.
struct TrainingStep {
  /// The run's scope.
  std::string scope;
  /// The loss with the extra losses, which identifies the run.
  Variable loss{};
  /// What the step computes for it. See `BatchNormRewriter`.
  Variable rewritten_loss{};
  /// Updates the parameters.
  StepFetch update{};
  /// Only adds the gradients to their totals. Undefined unless gradients are accumulated.
  StepFetch accumulate{};
  /// The next update's learning rate, if it is not a fixed number. With groups, the first such.
  Variable rate{};
  /// i64 state: the updates and the epochs done.
  Variable steps{};
  Variable epochs{};
  /// With accumulation: i64 state that counts the batches in the totals, and how many make an
  /// update.
  Variable pending{};
  std::int64_t batches_per_update = 1;
};

/// What identifies a run.
struct RunKey {
  std::string_view optimizer_name;
  std::string_view trainer_name;
  Variable loss;
  /// In the graph's order.
  Variables parameters;
};

/// The scope of the run with this key, or an unused scope if the graph holds none.
std::string find_run_scope(const RunKey& key);

/// Names the parts of a new step, and makes the step that it replaces transient. If this throws, it
/// has changed only the new variables.
void store_training_step(const TrainingStep& step);
/// Makes this the step that `find_latest_training_step` returns.
void mark_as_latest(const TrainingStep& step);

/// The step in this scope.
TrainingStep get_training_step(const Graph& graph, const std::string& scope);
/// The step of the trainer that was made last under this name.
TrainingStep find_latest_training_step(const Graph& graph, std::string_view trainer_name);

}  // namespace gradgraph
