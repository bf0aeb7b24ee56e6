// Perturbs a graph's rounding, to distinguish a bug from an ill-conditioned result.
#pragma once

#include "../support.h"

namespace gradgraph::random_graphs {

/// A copy of an f64 graph in which each op's results are off by up to a few dozen roundings of
/// `dtype`. With an even seed equal values stay equal, as they mostly do.
Graph perturb_rounding(const Graph& graph, DType dtype, std::uint64_t seed);

}  // namespace gradgraph::random_graphs
