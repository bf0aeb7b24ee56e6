// What a trainer does around its optimizer.
#pragma once

#include <optional>

#include "../../executor/executor.h"
#include "../optimizers/optimizer.h"

namespace gradgraph {

/// None of these is part of the loss that is reported.
struct Regularization {
  /// Adds l1 * sign(w) to the gradient.
  double l1 = 0;
  /// Adds l2 * w to the gradient, as PyTorch's `weight_decay` does.
  double l2 = 0;
  /// Subtracts weight_decay * w beside the optimizer's move, as AdamW does.
  double weight_decay = 0;
  /// Whether the weight decay is multiplied by the learning rate.
  bool decay_follows_rate = true;
};

/// Settings for some parameters. What is left out is the trainer's.
struct ParameterGroup {
  Variables parameters;
  std::optional<Optimizer> optimizer{};
  std::optional<Regularization> regularization{};
  /// Multiplies the learning rate.
  double rate_factor = 1;
};

/// Gradients are accumulated, clipped by value, clipped by norm and regularized, in that order.
struct TrainerOptions {
  /// The default is every trainable parameter. Those that the loss does not use are not updated.
  /// A batch norm whose scale and offset are not trained uses and keeps its running statistics.
  Variables parameters{};
  ExecutorOptions executor{};
  /// Keeps this trainer's state apart from that of others with the same loss, parameters and kind
  /// of optimizer, and finds it for `Trainer::resume`. It cannot contain '/' or ':'.
  std::string name{};
  /// Added to the loss.
  Variables extra_losses{};
  Regularization regularization{};
  /// Limits each element of each gradient to this size.
  std::optional<double> clip_value{};
  /// Scales all gradients alike, so that their joint Euclidean norm is at most this.
  std::optional<double> clip_norm{};
  /// Each update combines the gradients of this many batches, as if they were one batch.
  std::int64_t accumulate = 1;
  /// A parameter can be in only one.
  std::vector<ParameterGroup> groups{};
  /// Keeps an exponential moving average of each trained parameter, for an `EmaScope`. The first
  /// update copies the weights, and each later one gives decay * average + (1 - decay) * weights.
  std::optional<double> ema_decay{};
};

}  // namespace gradgraph
