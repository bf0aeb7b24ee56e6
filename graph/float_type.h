// Changing the precision of a whole graph.
#pragma once

#include "graph.h"

namespace gradgraph {

/// An independent copy in which every floating-point variable has this dtype. Each variable keeps
/// its name and its index.
Graph with_float_type(const Graph& graph, DType dtype);

}  // namespace gradgraph
