// The signals that make `train` save and exit.
#pragma once

#include <filesystem>
#include <stop_token>
#include <thread>

#include "executor/ranks.h"

namespace gradgraph::cli {

void install_signal_handlers(bool is_distributed);

/// The first of those signals that has arrived, or 0.
int get_received_signal();

/// mpirun follows SIGTERM with SIGKILL too soon for the ranks to finish a step together. So while
/// this lives, SIGTERM interrupts the ranks, and rank 0 announces its save to `destination`.
class TerminationWatcher {
 public:
  TerminationWatcher(Ranks& ranks, const std::filesystem::path& destination);

  /// Is stopped after the interruption.
  std::stop_token get_stop_token() const { return stop_source_.get_token(); }

 private:
  std::stop_source stop_source_;
  std::jthread thread_;
};

}  // namespace gradgraph::cli
