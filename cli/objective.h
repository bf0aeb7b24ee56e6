// The loss that --loss, --labels and --targets define.
#pragma once

#include <gradgraph/gradgraph.h>

#include "cli/commands.h"

namespace gradgraph::cli {

struct Objective {
  /// A scalar.
  Variable loss;
  Feeds data;
};

/// Adds the loss to the graph, whose outputs stay as they were, and reads all that it needs.
Objective build_objective(const Graph& graph, const Arguments& arguments);

}  // namespace gradgraph::cli
