// The general form of `replace_uses`, for edits that build on it. Not installed.
#pragma once

#include "graph/replace_uses.h"

namespace gradgraph {

/// Whether it is a variable that a trainer added under `optimizer_scope`.
bool is_optimizer_state(const Variable& variable);

/// Whether no other Graph, Variable, executor or trainer refers to the graph.
bool is_last_handle(const Graph& graph);

struct RebuildOptions {
  /// Variables that are kept only if others depend on them, although they have names.
  Variables omitted{};
  /// Whether the new graph takes over the parameters' memory. `graph` must then be discarded.
  bool moves_parameters = false;
};

/// `replacements` may be empty.
Graph rebuild_graph(const Graph& graph, ListView<Replacement> replacements,
                    const RebuildOptions& options);

}  // namespace gradgraph
