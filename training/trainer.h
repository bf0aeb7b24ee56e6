// Training a graph's parameters.
#pragma once

#include "../graph/operand.h"
#include "fit/fit_options.h"
#include "step/trainer_options.h"

namespace gradgraph {

class StepRunner;

/// Adds the gradients and the optimizer's updates to the loss's graph, and runs them as one plan in
/// training mode. All of its state is in the graph, so saving the graph saves the run.
class Trainer {
 public:
  /// If the graph holds a run with this loss, these trained parameters, this kind of optimizer and
  /// this name, it continues that run: the optimizer's state, the step count, the history and the
  /// position in the data. Otherwise it starts a new run.
  Trainer(const Input& loss, const Optimizer& optimizer, const TrainerOptions& options = {});
  /// The trainer that was made last under this name, with its optimizer and options.
  static Trainer resume(const Graph& graph, std::string_view name = {},
                        const ExecutorOptions& options = {});
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  /// Trains on one batch. Returns the loss before it, and allocates nothing once these shapes have
  /// been seen. If it throws, as it does when the loss, a gradient or an updated value is not
  /// finite, nothing has changed.
  double step(ListView<Feed> feeds = {});

  /// Steps through the data, and returns the epochs that this call finished. If an earlier fit on
  /// the same data was interrupted, it starts at that fit's next batch.
  History fit(const Dataset& data, const FitOptions& options = {});

  /// The updates done so far. A batch that was only accumulated is not one.
  std::int64_t steps_done() const;
  /// The epochs of all fits so far, also those from before the graph was saved.
  History history() const;
  /// Resets the optimizer's state, the step count and the history. The weights are unchanged.
  void restart();

  /// The plan of a step, without running it.
  PlanSummary plan(ListView<Feed> feeds = {}) const;
  /// Runs a step and profiles it.
  Profile profile(ListView<Feed> feeds = {});
  /// Profiles a warmed-up step on a clone of the graph, so that no state changes.
  Profile rehearse(ListView<Feed> feeds = {}) const;

 private:
  friend class EmaScope;
  explicit Trainer(std::unique_ptr<StepRunner> runner);

  std::unique_ptr<StepRunner> runner_;
};

/// During its lifetime, the trained parameters hold their moving averages, so that any run, export
/// or clone of the graph uses those. The trainer cannot step until it restores them.
class EmaScope {
 public:
  /// Throws unless the trainer has an `ema_decay`. Before the first update, it changes nothing.
  explicit EmaScope(const Trainer& trainer);
  ~EmaScope();
  EmaScope(const EmaScope&) = delete;
  EmaScope& operator=(const EmaScope&) = delete;

 private:
  std::shared_ptr<const void> suspension_;
  /// Each parameter with the value to restore.
  std::vector<std::pair<Variable, Tensor>> weights_;
};

}  // namespace gradgraph
