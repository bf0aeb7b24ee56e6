// Running a trainer's step. Not installed.
#pragma once

#include "base/error.h"
#include "training/fit/fit_state.h"
#include "training/step/batch_norm_rewriter.h"
#include "training/step/batch_terms.h"
#include "training/step/training_step.h"

namespace gradgraph {

/// Scalars that are fetched together, with memory for their values.
struct ScalarFetches {
  explicit ScalarFetches(Variables fetches);

  double operator[](std::size_t index) const { return values[index].item<double>(); }

  Variables variables;
  std::vector<Tensor> values;
};

class StepRunner {
 public:
  StepRunner(const Variable& loss, const Optimizer& optimizer, const TrainerOptions& options);
  /// For a step that was found in a graph.
  StepRunner(const TrainingStep& step, const ExecutorOptions& options);

  /// Sets the first of `scalars` to `get_next_fetch()`, and returns them all.
  const Variables& select_fetches(ScalarFetches& scalars);
  /// Runs one batch, after `select_fetches`.
  void run(ListView<Feed> feeds, ScalarFetches& scalars);
  double run(ListView<Feed> feeds);
  /// Rebuilds the step if parameters were frozen or unfrozen, and returns it.
  const TrainingStep& refresh_step();
  /// The same, but leaves it to the next batch to report a step that cannot be rebuilt.
  void try_refresh_step();
  /// What the next batch must fetch, after `refresh_step`.
  const Variable& get_next_fetch();

  /// The variable that has this one's value within the step. It may add transient ops.
  Variable map_to_step(const Variable& variable);
  /// Whether a batch of one example may be too small for a batch norm in the step.
  bool needs_multiple_examples() const;
  /// `term.build_weight()`, which is built once for each term.
  Variable get_weight(const BatchTerm& term);

  /// No batch can run while a copy of the result exists.
  std::shared_ptr<const void> suspend_training() const { return suspension_token_; }

  const TrainingStep& step() const { return step_; }
  const Executor& executor() const { return executor_; }
  const ExecutorOptions& executor_options() const { return executor_options_; }
  FitState& fit_state() { return fit_state_; }

 private:
  /// A parameter's flag in the graph, and its value when the step was built.
  struct TrainableFlag {
    const bool* is_trainable;
    bool was_trainable;
  };

  void watch(ListView<Variable> parameters);
  void run_checked(ListView<Feed> feeds, ScalarFetches& scalars, const Error& fast_error);

  std::function<TrainingStep()> rebuild_;
  TrainingStep step_;
  FitState fit_state_;
  ExecutorOptions executor_options_;
  Executor executor_;
  ScalarFetches loss_;
  std::vector<TrainableFlag> watched_;
  /// Set once a batch has needed the checked form. The state may then be large, so it stays set.
  bool uses_checked_fetch_ = false;
  std::optional<BatchNormRewriter> metric_rewriter_;
  /// By the index of the term's value.
  HashMap<int, Variable> weights_;
  std::shared_ptr<const void> suspension_token_ = std::make_shared<bool>();
};

/// The value of a counter, without allocating.
std::int64_t read_counter(const Variable& counter);

}  // namespace gradgraph
