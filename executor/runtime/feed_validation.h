// Validating the feeds and result tensors of a run.
#pragma once

#include "executor/executor.h"

namespace gradgraph::engine {

/// Throws unless each feed is a distinct placeholder with a value that fits its type, and all agree
/// on the named dimensions.
void check_feeds(ListView<Feed> feeds);

/// Throws unless the results have these types, and overlap neither each other nor a feed.
void check_results(ListView<Tensor> results, std::span<const TensorType> types,
                   ListView<Variable> fetches, ListView<Feed> feeds);

}  // namespace gradgraph::engine
