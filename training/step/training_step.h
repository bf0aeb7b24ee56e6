// Adding a training step to a graph. Not installed.
#pragma once

#include "training/step/saved_step.h"
#include "training/step/trainer_options.h"

namespace gradgraph {

/// Trains those of `parameters`, which are in the graph's order, that the loss depends on. If the
/// graph holds this run, its state is reused, and if it holds this very step, no op is added.
/// Neither is one if an option is invalid. `scope` is given when a trainer rebuilds its step.
TrainingStep add_training_step(const Variable& loss, ListView<Variable> parameters,
                               const Optimizer& optimizer, const TrainerOptions& options,
                               std::string scope = {});

}  // namespace gradgraph
