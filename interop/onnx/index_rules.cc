// Gathers, scatters, sorting and selection.

#include "interop/onnx/rules.h"

namespace gradgraph::interop {
namespace {

/// The row-major index in x of each element that `indices` selects along `axis`. On the other axes,
/// `indices` may be smaller than x.
Variable compute_flat_indices(const Variable& x, const Variable& indices, std::int64_t axis) {
  const int rank = x.shape().rank();
  if (indices.shape().rank() != rank)
    fail(ErrorCode::shape_mismatch, "the indices have rank ", indices.shape().rank(),
         " and the data has rank ", rank);
  Variable element_indices = zeros_like(as_indices(indices));
  for (int dimension = 0; dimension < rank; ++dimension) {
    const Variable index =
        dimension == normalize_axis(axis, rank) ? indices : positions(indices, dimension);
    element_indices = element_indices * axis_size(x, dimension) +
                      make("wrap_indices", {index, get_axis_size(x, dimension)});
  }
  return element_indices;
}

std::string get_scatter_op(ForeignNode& node) {
  const std::string reduction = node.choice("reduction", {"none", "add", "mul", "max", "min"});
  return "scatter_" + (reduction == "none"  ? "update"
                       : reduction == "mul" ? "multiply"
                                            : reduction);
}

Variable import_gather_elements(ForeignNode& node) {
  Variable x = node[0];
  const int axis = normalize_axis(node.integer("axis", 0), x.shape().rank());
  for (int other = 0; other < x.shape().rank(); ++other) {
    if (other != axis && !always_equal({x.shape()[other]}, {node[1].shape()[other]}))
      x = slice_axis(x, other, 0, extent(node[1], other));
  }
  return take_along_axis(x, node[1], axis);
}

/// The first `batch_dims` coordinates are the position of the index itself.
Variable import_gather_nd(ForeignNode& node) {
  const Variable indices = as_indices(node[1]);
  const std::int64_t batch_rank = node.integer("batch_dims", 0);
  if (batch_rank < 0 || batch_rank >= indices.shape().rank())
    fail(ErrorCode::invalid_argument, "batch_dims must be in [0, ", indices.shape().rank(),
         "), not ", batch_rank);
  Variables coordinates;
  for (int axis = 0; axis < batch_rank; ++axis)
    coordinates.push_back(broadcast_to(
        positions(indices, axis),
        make_size_list(indices,
                       concat_extents(extents(indices, 0, indices.shape().rank() - 1), {1}))));
  coordinates.push_back(indices);
  return gather_nd(node[0], concat(coordinates, -1));
}

Variable import_tensor_scatter(ForeignNode& node) {
  const Variable cache = node[0];
  const int rank = cache.shape().rank();
  const std::int64_t axis = node.integer("axis", -2);
  Variable element_indices = broadcast_like(positions(node[1], axis), node[1]);
  if (node.has(2)) element_indices += align_to_axis(as_indices(node[2]), 0, rank);
  if (node.choice("mode", {"linear", "circular"}) == "circular")
    element_indices = floor_mod(element_indices, axis_size(cache, axis));
  return scatter_along_axis(cache, element_indices, node[1], axis);
}

Variables import_top_k(ForeignNode& node) {
  node.flag("sorted", true);
  const std::int64_t axis = node.integer("axis", -1);
  const Variable k = node.has(1) ? node.setting(1)
                                 : make_list_constant(node[0], {node.required<std::int64_t>("k")});
  const Variable order = make("argsort", {swap_axes(node[0], axis, -1), k},
                              {{"descending", node.flag("largest", true)}});
  return {take_along_axis(node[0], swap_axes(order, axis, -1), axis), swap_axes(order, axis, -1)};
}

/// Returns the distinct rows, their first indices, the inverse indices and the counts.
Variables import_unique(ForeignNode& node) {
  const std::optional<std::int64_t> given_axis = node.find<std::int64_t>("axis");
  const Variable x = given_axis ? node[0] : reshape(node[0], {-1});
  const Variable rows = flatten(move_axis(x, given_axis.value_or(0), 0));
  // Stable sorts by each column, starting with the last, order the rows lexicographically.
  const auto sort_by_column = [](const Variables& order, const Variables& column) {
    return ScanResult{{gather(order[0], argsort(gather(column[0], order[0])))}};
  };
  const Variable order =
      scan(sort_by_column, {iota(x, extent(rows, 0))}, {transpose(rows)}, {.reverse = true})
          .carries[0];
  const Variable sorted = gather(rows, order);
  const Variable is_first =
      logical_or(any(sorted != roll(sorted, 1, 0), 1), positions(order, 0) == 0);
  Variable first_indices = compress(order, is_first);
  Variable inverse_indices =
      gather(cumsum(cast(is_first, DType::i64)) - 1, invert_permutation(order));
  if (!node.flag("sorted", true)) {
    inverse_indices = gather(invert_permutation(argsort(first_indices)), inverse_indices);
    first_indices = sort(first_indices);
  }
  return {gather(x, first_indices, given_axis.value_or(0)), first_indices, inverse_indices,
          scatter_add(zeros_like(first_indices), inverse_indices, ones_like(inverse_indices))};
}

/// One row for each axis, of the coordinates of the elements that are not 0.
Variable find_nonzero_coordinates(const Variable& x) {
  Variable quotient = flat_nonzero(x);
  Variables rows{make_filled(quotient, {0, extent(quotient, 0)}, 0)};
  for (int axis = x.shape().rank() - 1; axis >= 0; --axis) {
    const Variable size = maximum(axis_size(x, axis), 1);
    rows.insert(rows.begin(), expand_dims(fmod(quotient, size), 0));
    quotient /= size;
  }
  return concat(rows);
}

/// Rows of (example, class, box).
Variable import_non_max_suppression(ForeignNode& node) {
  Variable boxes = node[0];
  const Variable scores = node[1];
  if (node.flag("center_point_box")) {
    const Variables halves = split(boxes, 2, -1);
    boxes = concat({halves[0] - 0.5 * halves[1], halves[0] + 0.5 * halves[1]}, -1);
  }
  const auto get_scalar = [&](std::size_t input, DType dtype, double default_value) {
    return node.has(input) ? cast(get_scalar_setting(node, input), dtype)
                           : node.graph.constant(Tensor::full({}, default_value, dtype));
  };
  const Variable order = argsort(scores, {.descending = true});
  const Variable boxes_per_class = broadcast_to(
      expand_dims(boxes, 1), make_size_list(boxes, concat_extents(extents(scores), {4})));
  const Variable batch_shape = make_size_list(boxes, extents(scores, 0, 2));
  const Variable is_kept =
      make("suppress_overlaps", {take_along_axis(boxes_per_class, expand_dims(order, -1), 2),
                                 broadcast_to(get_scalar(3, boxes.dtype(), 0), batch_shape),
                                 broadcast_to(get_scalar(2, DType::i64, 0), batch_shape)});
  const Variable is_selected = logical_and(
      is_kept, take_along_axis(scores, order) >
                   get_scalar(4, scores.dtype(), -std::numeric_limits<double>::infinity()));
  const Variable coordinates = transpose(find_nonzero_coordinates(is_selected));
  return concat(
      {slice(coordinates, {.axis = 1, .stop = 2}), expand_dims(gather_nd(order, coordinates), 1)},
      1);
}

}  // namespace

void add_onnx_index_rules(RuleTable& table) {
  table.add("Gather",
            [](ForeignNode& node) { return gather(node[0], node[1], node.integer("axis", 0)); });
  table.add("GatherElements", import_gather_elements);
  table.add("GatherND", import_gather_nd);
  table.add("Scatter ScatterElements", [](ForeignNode& node) {
    return reshape(make(get_scatter_op(node),
                        {reshape(node[0], {-1}),
                         compute_flat_indices(node[0], node[1], node.integer("axis", 0)), node[2]}),
                   shape_of(node[0]));
  });
  table.add("ScatterND", [](ForeignNode& node) {
    return scatter_at_coordinates(get_scatter_op(node), node[0], node[1], node[2]);
  });
  table.add("TensorScatter", import_tensor_scatter);
  table.add("OneHot", [](ForeignNode& node) {
    const Variable depth = cast(get_scalar_setting(node, 1), DType::i64);
    const Variable indices = cast(node[0], DType::i64);
    return build_one_hot(where(indices < 0, indices + depth, indices), depth,
                         node.integer("axis", -1), select(node.setting(2), 0, 1),
                         select(node.setting(2), 0, 0));
  });
  table.add("TopK", import_top_k);
  table.add("Unique", import_unique);
  table.add("NonZero", [](ForeignNode& node) { return find_nonzero_coordinates(node[0]); });
  table.add("Compress", [](ForeignNode& node) {
    const std::optional<std::int64_t> axis = node.find<std::int64_t>("axis");
    return gather(axis ? node[0] : reshape(node[0], {-1}), flat_nonzero(node[1]), axis.value_or(0));
  });
  table.add("NonMaxSuppression", import_non_max_suppression);
}

}  // namespace gradgraph::interop
