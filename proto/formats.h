// The two encodings of a schema::File. Not installed.
#pragma once

#include <iosfwd>

#include "graph/graph.h"

namespace gradgraph {

inline constexpr std::uint32_t format_version = 1;

/// Throws unless this build reads that version.
void check_format_version(std::uint64_t version);

/// The writers expect the graph's state mutex to be held.
void write_binary(const Graph& graph, std::ostream& stream);
Graph read_binary(std::istream& stream);
void write_text(const Graph& graph, std::ostream& stream);
Graph read_text(std::istream& stream);

}  // namespace gradgraph
