// The progress bar and per-epoch log lines of a fit. Not installed.
#pragma once

#include <chrono>

#include "training/fit/fit_options.h"

namespace gradgraph {

class ProgressDisplay {
 public:
  ProgressDisplay(const FitOptions& options, std::int64_t last_epoch);
  /// Erases the bar if it is still shown.
  ~ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;

  /// The epoch runs from example `first` to `end`.
  void start_epoch(std::int64_t epoch, std::int64_t first, std::int64_t end);
  /// `get_loss` returns the loss of the epoch so far. It is called only if the bar is redrawn.
  template <class GetLoss>
  void after_batch(std::int64_t examples_done, const GetLoss& get_loss) {
    if (has_bar_ && Clock::now() >= next_redraw_) draw_bar(examples_done, get_loss());
  }
  /// Stops the timer from which samples per second are computed.
  void end_training();
  void end_epoch(const std::vector<std::string>& names, std::span<const double> values);
  void print_line(std::string_view line);

 private:
  using Clock = std::chrono::steady_clock;

  void draw_bar(std::int64_t examples_done, double loss);
  std::string format_epoch_label() const;

  /// Null if silent.
  std::ostream* stream_;
  bool has_bar_;
  bool is_bar_shown_ = false;
  std::int64_t last_epoch_;
  std::int64_t epoch_ = 0;
  std::int64_t first_ = 0;
  std::int64_t end_ = 0;
  Clock::time_point epoch_start_;
  Clock::time_point next_redraw_;
  double training_seconds_ = 0;
  /// The previous epoch's duration, excluding training.
  double validation_seconds_ = 0;
};

}  // namespace gradgraph
