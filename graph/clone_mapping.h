// Mapping of variables and feeds into a clone of their graph. Not installed.
#pragma once

#include "graph/feed.h"
#include "graph/graph_data.h"

namespace gradgraph {

/// The variable of `clone` with the same index as `original`.
inline Variable map_to_clone(const Graph& clone, const Variable& original) {
  return GraphData::of(clone).variable(original.index());
}

inline Feeds map_to_clone(const Graph& clone, ListView<Feed> feeds) {
  Feeds copied;
  for (const auto& [placeholder, value] : feeds)
    copied.push_back({map_to_clone(clone, placeholder), value});
  return copied;
}

}  // namespace gradgraph
