// Human-readable descriptions of graphs.
#pragma once

#include <string>

#include "graph.h"

namespace gradgraph {

/// A table of the placeholders, parameters and named variables, and then totals. Optimizer state
/// counts only in the totals.
std::string summary(const Graph& graph);

/// The graph in Graphviz's language: what its declared outputs need, or else all of it.
std::string to_dot(const Graph& graph);

/// The text with each control character written as an escape such as \x1b, so that it stays on one
/// line and cannot inject terminal escape sequences.
std::string printable(std::string_view text);

/// For example "1,234,567".
std::string with_commas(std::int64_t number);

}  // namespace gradgraph
