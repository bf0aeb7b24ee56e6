// What `fit` keeps in the graph, so that it is saved with it. Not installed.
//
// The parts are named constants in the trainer's scope, which no op reads. So their values can be
// replaced by ones of another size while the graph runs. Numbers are stored as their bits in
// integers, which `with_float_type` leaves alone.
#pragma once

#include "training/fit/history.h"
#include "training/step/saved_step.h"

namespace gradgraph {

/// The progress of an unfinished epoch.
struct EpochPosition {
  std::int64_t example_count = 0;
  bool shuffle = false;
  std::int64_t batches_done = 0;
  std::int64_t examples_done = 0;
  /// As `BatchMetrics` keeps them, over those examples.
  std::vector<double> totals{};
  /// Hashes of the data and of the metrics' names. Version 0.1.0 saved neither.
  std::optional<std::pair<std::int64_t, std::int64_t>> fingerprints{};
};

class FitState {
 public:
  /// Adds the parts that are missing, and throws if one is damaged.
  explicit FitState(const TrainingStep& step);

  std::int64_t epochs_done() const;
  /// Also clears the position.
  void add_epoch(const std::vector<std::string>& names, std::span<const double> values);
  History history() const;
  /// NaN if it was not measured.
  double get_metric(std::string_view name, std::int64_t epoch) const;

  /// All zeros between epochs.
  EpochPosition position() const;
  void set_position(const EpochPosition& position);

  std::optional<std::int64_t> best_epoch() const;
  /// The bytes of that epoch's weights, or none.
  Tensor best_weights() const;
  /// Identifies the data and the metric that the best epoch was judged by. Version 0.1.0 saved
  /// none.
  std::optional<std::int64_t> best_fingerprint() const;
  void set_best(std::optional<std::int64_t> epoch, Tensor weights = {},
                std::optional<std::int64_t> fingerprint = std::nullopt);

  void clear();

 private:
  std::vector<std::string> get_column_names() const;

  Variable epochs_;
  /// u8: the names of the history's columns, each followed by a byte that UTF-8 never has.
  Variable columns_;
  /// i64 [epochs, columns].
  Variable history_;
  Variable position_;
  Variable best_epoch_;
  Variable best_weights_;
  Variable position_fingerprints_;
  Variable best_fingerprint_;
  /// The history is its first rows, so that an epoch is added in constant time.
  Tensor history_storage_;
};

}  // namespace gradgraph
