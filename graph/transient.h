// Transient variables: those that a file omits unless something saved depends on them. Not
// installed.
//
// A graph cannot shrink, since plans and handles refer to variables by index. Code that generates
// ops and may later replace them marks them as transient, so that they do not accumulate in files.
#pragma once

#include "graph/graph.h"

namespace gradgraph {

void mark_transient(ListView<Variable> variables);

/// Marks the variables that are added to the graph during its lifetime.
class TransientScope {
 public:
  explicit TransientScope(Graph graph);
  ~TransientScope();
  TransientScope(const TransientScope&) = delete;
  TransientScope& operator=(const TransientScope&) = delete;

 private:
  Graph graph_;
  std::size_t first_index_;
};

/// For each variable, its index among those that are saved, or -1 if it is omitted.
std::vector<int> get_saved_indices(const Graph& graph);

}  // namespace gradgraph
