// Rollback of additions to a graph. Not installed.
#pragma once

#include "graph/graph.h"

namespace gradgraph {

/// Unless `commit` is called, the destructor removes the variables and nodes added since
/// construction. No handle to those may be used afterwards.
class GraphTransaction {
 public:
  explicit GraphTransaction(Graph graph);
  ~GraphTransaction();
  GraphTransaction(const GraphTransaction&) = delete;
  GraphTransaction& operator=(const GraphTransaction&) = delete;

  void commit() { is_committed_ = true; }

 private:
  Graph graph_;
  std::size_t variable_count_;
  std::size_t node_count_;
  bool is_committed_ = false;
};

}  // namespace gradgraph
