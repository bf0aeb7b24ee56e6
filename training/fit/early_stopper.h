// Early stopping. All of its state is in the trainer's fit state. Not installed.
#pragma once

#include <absl/functional/function_ref.h>

#include "training/fit/fit_options.h"
#include "training/fit/fit_state.h"

namespace gradgraph {

class EarlyStopper {
 public:
  /// `names` are those of the values that each epoch records.
  EarlyStopper(EarlyStopping options, const std::vector<std::string>& names, const Variable& loss,
               FitState& fit_state);

  /// The index of the monitored value in `names`.
  std::size_t monitor_index() const { return monitor_index_; }
  const std::string& monitor() const { return options_.monitor; }

  /// Keeps an interrupted fit's best epoch only if it was judged by this metric on this data. If
  /// the file does not say, `is_same_data` decides from the best value.
  void start(std::int64_t data_fingerprint,
             absl::FunctionRef<bool(double best_value)> is_same_data);
  /// Judges the epoch that was recorded last.
  void after_epoch();
  bool should_stop() const;
  bool restores() const { return options_.restore_best; }
  /// Writes the best epoch's weights into the loss's graph or a clone of it, if they were kept.
  void restore_best_weights(const Graph& graph) const;
  /// Restores the best weights if it should, and drops their copy.
  void finish();

 private:
  Tensor copy_weights() const;

  EarlyStopping options_;
  FitState& fit_state_;
  /// The floating-point parameters that the loss depends on.
  Variables weights_;
  std::int64_t byte_count_ = 0;
  std::size_t monitor_index_ = 0;
  std::int64_t fingerprint_ = 0;
};

}  // namespace gradgraph
