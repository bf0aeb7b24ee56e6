// How the ops of a graph use its weights, which decides how a weight is adapted. Not installed.
#pragma once

#include "base/hash_map.h"
#include "graph/node.h"

namespace gradgraph {

/// The order of a weight's axes. A filter is `out_in`, and an embedding table is `in_out`.
enum class WeightLayout : std::uint8_t { out_in, in_out };

/// A weight after any number of transpositions, casts and identities.
struct WeightView {
  /// The weight's index in its graph.
  int weight_index;
  bool is_transposed = false;
};

/// By variable index.
using WeightViews = HashMap<int, WeightView>;

/// Adds the node's result to `views` if it is a view of one of them, and returns whether it is.
bool extend_views(WeightViews& views, const Node& node);

enum class UseKind : std::uint8_t {
  other,
  left_matrix,   ///< matmul(view, x)
  right_matrix,  ///< matmul(x, view)
  table,         ///< gather(view, indices)
  filter,        ///< conv(x, view), in one group
};

UseKind classify_use(const Node& node, std::size_t input);

struct WeightUses {
  /// From the first matmul, or else from the first lookup. Empty if no op shows it.
  std::optional<WeightLayout> layout;
  bool is_multiplied = false;
  bool is_table = false;
  bool is_filter = false;

  /// Whether it is both an embedding table and the weight of an output layer.
  bool is_tied() const { return is_table && is_multiplied; }
};

/// For each parameter's index, also looking into loops and branches.
HashMap<int, WeightUses> find_weight_uses(const Graph& graph);

}  // namespace gradgraph
