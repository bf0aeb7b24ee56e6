// Options of `Trainer::fit`.
#pragma once

#include <iosfwd>

#include "../data/dataset.h"
#include "listener.h"

namespace gradgraph {

enum class Goal : std::uint8_t { minimize, maximize };

/// The fit throws if the monitored value is not finite.
struct EarlyStopping {
  /// Stops after this many epochs in a row without an improvement.
  std::int64_t patience = 3;
  /// A name in the history. The default is "validation_loss", or "loss" without validation.
  std::string monitor{};
  /// Needed for anything but a loss.
  std::optional<Goal> goal{};
  /// An improvement must be larger than this.
  double least_improvement = 0;
  /// Ends with the best epoch's weights and running statistics, also if the epochs run out.
  bool restore_best = true;
};

enum class Progress : std::uint8_t {
  automatic,  ///< A bar on a terminal, otherwise lines.
  bar,        ///< Redrawn ten times a second, and replaced by the line at each epoch's end.
  lines,      ///< One plain line per epoch.
  silent,
};

struct FitOptions {
  /// How many more epochs to finish. One that an earlier fit left unfinished is the first.
  int epochs = 1;
  std::int64_t batch_size = 32;
  /// A new order in each epoch, drawn from the graph's seed.
  bool shuffle = true;
  /// Instead of `epochs`: continues until the trainer has finished this many in total.
  std::optional<std::int64_t> until_epoch{};
  /// Skips a short last batch.
  bool drop_last = false;
  /// Evaluated in inference mode after each epoch.
  Dataset validation{};
  /// Named scalars to record beside the loss.
  Variables metrics{};
  std::optional<EarlyStopping> early_stopping{};
  std::vector<Listener> listeners{};
  Progress progress = Progress::automatic;
  /// Where progress goes. The default is standard error.
  std::ostream* log = nullptr;
};

}  // namespace gradgraph
