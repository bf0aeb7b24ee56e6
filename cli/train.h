// The trainer that the options of `train` and `bench` describe.
#pragma once

#include <gradgraph/gradgraph.h>

#include "cli/commands.h"

namespace gradgraph::cli {

/// Applies --lora, --freeze and --unfreeze, in this order.
Graph configure_trained_weights(Graph graph, const Arguments& arguments);

/// `ranks` is null in one process.
Trainer make_trainer(const Variable& loss, const Arguments& arguments,
                     const std::shared_ptr<Ranks>& ranks = {});

}  // namespace gradgraph::cli
