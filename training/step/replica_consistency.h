// Checks that all ranks train the same model in the same way. Not installed.
#pragma once

#include "training/fit/fit_options.h"

namespace gradgraph {

/// Compares a hash of the serialized graph.
void require_same_graph(Ranks& ranks, const Graph& graph);

/// Compares the options and data sizes that determine the batches and the last epoch.
void require_same_fit(Ranks& ranks, const Dataset& data, const FitOptions& options);

}  // namespace gradgraph
