// Grouping the rows of a value by integer ids, which need not be sorted.
#pragma once

#include "../graph/operand.h"

namespace gradgraph {

/// The number of groups. Without it there is one for each id up to the largest, and each distinct
/// largest id compiles a new plan. An id outside the groups is an error.
using GroupCount = std::optional<std::int64_t>;

/// `ids` has the shape of x's first axes, which the groups replace. An empty group gets what the
/// reduction gives for no elements, except that the last two give 0.
Variable segment_sum(const Input& x, const Input& ids, GroupCount count = {});
Variable segment_prod(const Input& x, const Input& ids, GroupCount count = {});
Variable segment_max(const Input& x, const Input& ids, GroupCount count = {});
Variable segment_min(const Input& x, const Input& ids, GroupCount count = {});
Variable segment_mean(const Input& x, const Input& ids, GroupCount count = {});
/// The sum over the square root of the group's size.
Variable segment_sqrt_n(const Input& x, const Input& ids, GroupCount count = {});

/// The rows of each group, in order. Each distinct set of sizes compiles a new plan.
Variables dynamic_partition(const Input& x, const Input& ids, std::int64_t count);
/// One value whose row `indices[i][j]` is `parts[i][j]`. The last write wins, and gaps are 0.
Variable dynamic_stitch(ListView<Variable> indices, ListView<Variable> parts,
                        const CallSite& site = {});

struct ConfusionOptions {
  GroupCount classes{};
  /// The weight of each example. It gives the result's dtype, which is otherwise i64.
  Variable weights{};
};
/// Element [i, j] counts the examples with label i and prediction j.
Variable confusion_counts(const Input& labels, const Input& predictions,
                          const ConfusionOptions& options = {});

}  // namespace gradgraph
