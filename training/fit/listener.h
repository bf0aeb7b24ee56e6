// Callbacks that `fit` invokes after each batch and epoch.
#pragma once

#include <functional>

#include "../../graph/graph.h"
#include "history.h"

namespace gradgraph {

struct FitStatus {
  /// Makes `fit` return once the listeners have been called. The next fit continues from there.
  void stop() { is_stopping = true; }

  /// Saved from a listener, it resumes exactly.
  Graph graph;
  /// From 1, over all of the trainer's fits.
  std::int64_t epoch = 0;
  /// The batches done in this epoch.
  std::int64_t batch = 0;
  /// The last batch's loss, or after an epoch the mean.
  double loss = 0;
  /// The epochs that this fit has finished.
  History history{};
  bool is_stopping = false;
  /// In a distributed fit, listeners run on every rank. Print and save only where this is 0.
  int rank = 0;
  /// The updates done, over all of the trainer's fits.
  std::int64_t steps_done = 0;
  /// False after a batch whose gradients were only accumulated.
  bool has_updated = false;
};

/// Both are optional. An exception from one ends the fit, which can be resumed.
struct Listener {
  std::function<void(FitStatus&)> after_batch{};
  /// After validation.
  std::function<void(FitStatus&)> after_epoch{};
};

}  // namespace gradgraph
