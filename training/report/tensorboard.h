// Training curves for TensorBoard.
#pragma once

#include <filesystem>

#include "../fit/listener.h"

namespace gradgraph {

struct TensorBoardOptions {
  /// Unless it is 0, also writes the batch's loss after each multiple of this many updates, as
  /// "step_loss" in the subdirectory "steps".
  std::int64_t every_steps = 0;
};

/// A listener that writes each value of the history as a scalar whose step is the epoch. It creates
/// the directory immediately, and adds a new event file to it, on rank 0 only. A resumed run
/// continues the curves there, and replaces the points after its checkpoint.
Listener tensorboard(const std::filesystem::path& directory, TensorBoardOptions options = {});

}  // namespace gradgraph
