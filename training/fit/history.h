// What training measured in each epoch.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace gradgraph {

/// Each value combines an epoch's batches as if they were one batch. Epochs count from 1.
struct History {
  struct Curve {
    std::string name;
    /// NaN in an epoch that did not measure it.
    std::vector<double> values;
  };

  /// "loss", a metric's name, either of those after "validation_", or a schedule's
  /// "learning_rate". Throws if it was not measured.
  const std::vector<double>& operator[](std::string_view name) const;

  /// The training loss.
  std::vector<double> losses;
  /// The metrics, the validation values and the learning rate.
  std::vector<Curve> curves{};
  /// The epoch of the first values.
  std::int64_t first_epoch = 1;
  /// The epoch that early stopping found best.
  std::optional<std::int64_t> best_epoch{};
};

/// The name prefix of values measured on the validation data.
inline constexpr std::string_view validation_prefix = "validation_";

}  // namespace gradgraph
