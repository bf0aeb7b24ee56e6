// Finding where a NaN or an infinity came from. Not installed.
#pragma once

#include "executor/executor.h"

namespace gradgraph {

/// A sentence to append to an error, starting with ". ", or an empty string. In training mode it
/// names the origin of the value that fails a `check_finite` of `root`, and in inference mode that
/// of `root`'s own value. It runs a clone of the graph, so no state changes and random draws are
/// those of the failed run. Nodes after `loss` are the backward pass.
std::string explain_non_finite(const Variable& root, const Variable& loss, ListView<Feed> feeds,
                               const ExecutorOptions& options, Mode mode);

}  // namespace gradgraph
