// Adapts the batch norms of a loss or a metric to a training step. Not installed.
//
// A frozen batch norm is replaced by its inference form, and one in f16 or bf16 by a form whose
// running statistics are tracked in f32. The ops that depend on either are added again, and the
// original ones are unchanged.
#pragma once

#include "base/hash_map.h"
#include "graph/node.h"

namespace gradgraph {

class BatchNormRewriter {
 public:
  /// For the loss of a step that trains these parameters.
  static BatchNormRewriter for_loss(ListView<Variable> parameters);
  /// For metrics that are fetched with the step whose loss is `rewritten_loss`. They see the same
  /// values as that loss, and update no statistic a second time.
  static BatchNormRewriter for_metrics(const Variable& rewritten_loss);

  /// `variable` itself if it depends on no batch norm that must be replaced.
  Variable rewrite(const Variable& variable);

  /// The assignments that track the f16 and bf16 statistics of what was rewritten. Their f32 copies
  /// are state in `scope`.
  Variables build_statistic_updates(const std::string& scope) const;

 private:
  BatchNormRewriter(bool is_for_metrics, HashSet<int> updated)
      : is_for_metrics_(is_for_metrics), updated_(std::move(updated)) {}

  /// The replacements of the node's outputs, or nothing if it is unchanged.
  Variables rewrite_node(Node node);
  bool is_frozen(const Node& batch_norm, const Variable& statistic) const;

  bool is_for_metrics_;
  /// The indices of the trained parameters, or for metrics those of the tracked statistics.
  HashSet<int> updated_;
  /// By the original's index. An unchanged variable maps to itself.
  HashMap<int, Variable> replacements_;
  /// With their rewritten inputs.
  std::vector<Node> narrow_batch_norms_;
};

}  // namespace gradgraph
