// How a scan node is laid out, for its gradient and for the executor. Not installed.
//
// Its inputs are the initial carries, the sequences, and the outer variables that the body uses;
// the body has a placeholder for each. Its outputs are the last carries and the stacked outputs.
#pragma once

#include "graph/differential_function.h"

namespace gradgraph {

struct ScanNode {
  explicit ScanNode(const Node& node)
      : body(node.attribute<Graph>("body")),
        carries(static_cast<std::size_t>(node.attribute<std::int64_t>("carries"))),
        sequences(static_cast<std::size_t>(node.attribute<std::int64_t>("sequences"))),
        length(node.attribute<std::int64_t>("length")),
        reverse(node.attribute<bool>("reverse")) {}

  bool is_sequence(std::size_t input) const {
    return input >= carries && input < carries + sequences;
  }

  Graph body;
  std::size_t carries;
  std::size_t sequences;
  /// -1 if the sequences give it.
  std::int64_t length;
  bool reverse;
};

/// The type of one element of a sequence.
TensorType element_type(const Variable& sequence);

Variables differentiate_scan(const DiffContext& context);

}  // namespace gradgraph
