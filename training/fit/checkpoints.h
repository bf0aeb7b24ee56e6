// Periodic checkpoints of a training run.
#pragma once

#include <filesystem>

#include "listener.h"

namespace gradgraph {

struct CheckpointOptions {
  /// Also saves each time this many more batches of an epoch are done, unless it is 0.
  std::int64_t every_batches = 0;
  /// Older checkpoints in the directory are removed, once a newer one is completely written.
  std::int64_t keep = 3;
};

/// A listener that saves the graph after each epoch as "checkpoint-<number>.gg", with a number
/// above all others in the directory. It creates the directory immediately, and modifies no other
/// file in it.
Listener checkpoints(const std::filesystem::path& directory, CheckpointOptions options = {});

/// The newest checkpoint, if the directory exists and has one.
std::optional<std::filesystem::path> latest_checkpoint(const std::filesystem::path& directory);

}  // namespace gradgraph
