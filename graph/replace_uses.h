// Replacing the uses of variables, which gives a new graph.
#pragma once

#include "graph.h"

namespace gradgraph {

struct Replacement {
  Variable variable;
  /// A variable of the same graph, with the same dtype and a compatible shape. It may be computed
  /// from `variable`: the ops that do so keep reading `variable`.
  Variable replacement;
};

/// An independent graph in which the ops and declared outputs that used each `variable` use its
/// `replacement`. An op's result passes its name on to the replacement. A placeholder, a parameter
/// or a constant keeps its name, and is omitted if nothing uses it any more.
///
/// The new graph has the declared outputs, the named variables and their dependencies, without
/// optimizer state. Throws if the replacements form a cycle.
Graph replace_uses(ListView<Replacement> replacements);
Graph replace_uses(const Variable& variable, const Variable& replacement);

}  // namespace gradgraph
