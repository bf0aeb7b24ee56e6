#include "ops/segment.h"

#include <limits>

#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/scatter.h"
#include "ops/shaping.h"
#include "ops/sorting.h"

namespace gradgraph {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

Extent get_group_count(const Variable& ids, GroupCount count) {
  return count ? *count : Extent(expand_dims(maximum(max(as_indices(ids)), -1) + 1, 0));
}

Variable validate_ids(const Variable& ids, const Extent& groups) {
  return make("wrap_indices", {ids, groups.list(ids)}, {{"from_end", false}});
}

Variable reduce_segments(std::string_view scatter, double identity_value, const Variable& x,
                         const Variable& ids, GroupCount count) {
  const Extent groups = get_group_count(ids, count);
  return make(scatter, {make_filled(x, concat_extents({groups}, extents(x, ids.shape().rank())),
                                    identity_value),
                        validate_ids(ids, groups), x});
}

/// At least 1, shaped to broadcast against the groups of x.
Variable count_group_sizes(const Variable& x, const Variable& ids, GroupCount count) {
  if (!is_floating(x.dtype()))
    fail(ErrorCode::dtype_mismatch, "a segment's mean takes floating-point values, not ", x);
  const Variable sizes = segment_sum(ones_like(as_indices(ids)), ids, count);
  return align_to_axis(cast(maximum(sizes, 1), x.dtype()), 0,
                       x.shape().rank() - ids.shape().rank() + 1);
}

/// x with the axes that `ids` has flattened into one.
Variable flatten_id_axes(const Variable& x, const Variable& ids) {
  return reshaped(x, concat_extents({element_count(extents(ids))}, extents(x, ids.shape().rank())));
}

}  // namespace

Variable segment_sum(const Input& x, const Input& ids, GroupCount count) {
  return reduce_segments("scatter_add", 0, x, ids, count);
}
Variable segment_prod(const Input& x, const Input& ids, GroupCount count) {
  return reduce_segments("scatter_multiply", 1, x, ids, count);
}
Variable segment_max(const Input& x, const Input& ids, GroupCount count) {
  return reduce_segments("scatter_max", x.dtype() == DType::boolean ? 0 : -infinity, x, ids, count);
}
Variable segment_min(const Input& x, const Input& ids, GroupCount count) {
  return reduce_segments("scatter_min", infinity, x, ids, count);
}
Variable segment_mean(const Input& x, const Input& ids, GroupCount count) {
  return segment_sum(x, ids, count) / count_group_sizes(x, ids, count);
}
Variable segment_sqrt_n(const Input& x, const Input& ids, GroupCount count) {
  return segment_sum(x, ids, count) / sqrt(count_group_sizes(x, ids, count));
}

Variables dynamic_partition(const Input& x, const Input& ids, std::int64_t count) {
  const Variable groups = validate_ids(ids, count);
  Variables parts;
  for (std::int64_t group = 0; group < count; ++group)
    parts.push_back(compress(flatten_id_axes(x, ids), groups == group));
  return parts;
}

Variable dynamic_stitch(ListView<Variable> indices, ListView<Variable> parts, const CallSite&) {
  if (indices.size() != parts.size())
    fail(ErrorCode::invalid_argument, "dynamic_stitch: there are ", indices.size(),
         " lists of indices for ", parts.size(), " parts");
  Variables flat_indices;
  Variables rows;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    flat_indices.push_back(flatten_id_axes(indices[i], indices[i]));
    rows.push_back(flatten_id_axes(parts[i], indices[i]));
  }
  return reduce_segments("scatter_update", 0, concat(rows), concat(flat_indices), {});
}

Variable confusion_counts(const Input& labels, const Input& predictions,
                          const ConfusionOptions& options) {
  const Extent classes =
      get_group_count(maximum(as_indices(labels), as_indices(predictions)), options.classes);
  const Variable cells =
      validate_ids(labels, classes) * classes.scalar(labels) + validate_ids(predictions, classes);
  const Variable weights =
      options.weights.defined() ? options.weights : ones_like(as_indices(labels));
  return reshaped(scatter_add(make_filled(weights, {classes * classes}, 0), cells, weights),
                  {classes, classes});
}

}  // namespace gradgraph
