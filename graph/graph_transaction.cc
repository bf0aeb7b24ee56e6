#include "graph/graph_transaction.h"

#include "graph/graph_data.h"

namespace gradgraph {
GraphTransaction::GraphTransaction(Graph graph)
    : graph_(std::move(graph)),
      variable_count_(GraphData::of(graph_).variables.size()),
      node_count_(GraphData::of(graph_).nodes.size()) {}

GraphTransaction::~GraphTransaction() {
  if (is_committed_) return;
  GraphData& graph = GraphData::of(graph_);
  for (; graph.variables.size() > variable_count_; graph.variables.pop_back())
    graph.names.erase(graph.variables.back().name);
  while (graph.nodes.size() > node_count_) graph.nodes.pop_back();
}

}  // namespace gradgraph
