// The parts of a `batch_norm` node's computation, for trainers. Not installed.
#pragma once

#include "graph/node.h"

namespace gradgraph {

/// Whether the node's input may have only one value per channel, judging by its static shape.
bool may_have_one_value_per_channel(const Node& batch_norm);

/// An effect that fails a training run in which the input has only one value per channel.
Variable check_value_count(const Node& batch_norm);

/// The batch's mean and unbiased variance, toward which the running statistics move.
Variables compute_batch_statistics(const Node& batch_norm);

/// The node's result in inference mode, whatever the run's mode. It must have running statistics.
Variable normalize_with_running_statistics(const Node& batch_norm);

}  // namespace gradgraph
