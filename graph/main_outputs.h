// The default outputs of a graph. Not installed.
#pragma once

#include "graph/graph.h"

namespace gradgraph {

/// The declared outputs, or else the named results that no other named result needs. Names that
/// start with `excluded_scope` do not count.
Variables find_main_outputs(const Graph& graph, std::string_view excluded_scope);

}  // namespace gradgraph
