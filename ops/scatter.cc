#include "ops/scatter.h"

#include "base/thread_scratch.h"
#include "graph/body.h"
#include "ops/arithmetic.h"
#include "ops/extent.h"
#include "ops/extent_forms.h"
#include "ops/indexing.h"
#include "ops/kernels.h"
#include "ops/logic.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// The node's own op and indices, on other values.
Variable replay_scatter(const Node& node, const Variable& base, const Variable& updates) {
  return replay(node, {base, node.inputs[1], updates})[0];
}
Variable gather_with_node_indices(const Node& node, const Variable& x) {
  return gather(x, node.inputs[1], get_axis_attribute(node));
}
Variable take_with_node_indices(const Node& node, const Variable& x) {
  return make("take_along_axis", {x, node.inputs[1]}, {{"axis", get_axis_attribute(node)}});
}
Variable add_with_node_indices(const Node& node, const Variable& base, const Variable& updates) {
  return scatter_add(base, node.inputs[1], updates, get_axis_attribute(node));
}

/// An update gets a gradient only if no later one overwrote it.
Variables overwrite_gradients(const DiffContext& context,
                              Variable (*read)(const Node&, const Variable&)) {
  const Variable& updates = context.inputs[2];
  const Variable update_ids = reshape(make("iota", {prod(shape_of(updates))}), shape_of(updates));
  const Variable last_writers =
      replay_scatter(context, zeros_like(cast(context.inputs[0], DType::i64)), update_ids);
  return {replay_scatter(context, context.upstream(), zeros_like(updates)),
          {},
          where(read(context, last_writers) == update_ids, read(context, context.upstream()), 0)};
}

/// The same, with the last writer found once for each index instead of once for each element.
Variables update_gradients(const DiffContext& context) {
  const Variable& indices = context.inputs[1];
  const Variable& base = context.inputs[0];
  const Variable update_ids = reshape(make("iota", {prod(shape_of(indices))}), shape_of(indices));
  const Variable last_writers = scatter_update(
      make_filled(update_ids, {extent(base, get_axis_attribute(context))}, 0), indices, update_ids);
  const Variable is_last = align_to_axis(gather(last_writers, indices) == update_ids,
                                         get_axis_attribute(context), base.shape().rank());
  return {replay_scatter(context, context.upstream(), zeros_like(context.inputs[2])),
          {},
          where(is_last, gather_with_node_indices(context, context.upstream()), 0)};
}

Variables extremum_gradients(const DiffContext& context) {
  const DType dtype = context.dtype(0);
  const Variable is_base_extremum = context.inputs[0] == context.output();
  const Variable is_update_extremum =
      context.inputs[2] == gather_with_node_indices(context, context.output());
  const Variable tie_gradient =
      context.upstream() / add_with_node_indices(context, cast(is_base_extremum, dtype),
                                                 cast(is_update_extremum, dtype));
  return {where(is_base_extremum, tie_gradient, 0),
          {},
          where(is_update_extremum, gather_with_node_indices(context, tie_gradient), 0)};
}

Variables scatter_multiply_gradients(const DiffContext& context) {
  const Variable& base = context.inputs[0];
  const Variable others = multiply_others(
      context.inputs[2],
      [&](const Variable& x) {
        return gather_with_node_indices(context,
                                        add_with_node_indices(context, zeros_like(base), x));
      },
      [&](const Variable& x) {
        return gather_with_node_indices(context, replay_scatter(context, base, x));
      });
  return {multiply_or_zero(context.upstream(),
                           replay_scatter(context, ones_like(base), context.inputs[2])),
          {},
          multiply_or_zero(gather_with_node_indices(context, context.upstream()), others)};
}

/// Checks the inputs (x, i64 indices, [updates]), and gives the shape of what is read or written.
Shape infer_along_axis_shape(const Node& node) {
  if (node.dtype(1) != DType::i64)
    fail(ErrorCode::dtype_mismatch, "the indices must be i64, not ", node.dtype(1));
  if (!node.shape(0).has_rank()) return node.shape(1);
  std::vector<Dim> dims = node.shape(0).dims();
  dims[count_axes_before_attribute(node)] = Dim();
  require_shape(node, 1, dims, "the indices");
  return node.shape(1);
}

/// Calls `visit(offset in the indices, offset in x)`.
template <class Visit>
void for_each_along(const KernelCall& call, const Visit& visit) {
  const std::span<const std::int64_t> indices = call.input<std::int64_t>(1);
  if (indices.empty()) return;
  const std::int64_t size = call.inputs[0].sizes[0];
  const std::int64_t columns = std::ssize(indices) / call.inputs[1].sizes[0];
  const auto wrap_index = [size](std::int64_t index) {
    if (static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size)) [[likely]]
      return index;
    if (index < -size || index >= size)
      fail(ErrorCode::out_of_range, "index ", index, " is outside [", -size, ", ", size, ")");
    return index + size;
  };
  if (columns == 1) {
    for (std::int64_t i = 0; i < std::ssize(indices); ++i) visit(i, wrap_index(indices[i]));
    return;
  }
  for (std::int64_t row = 0; row < std::ssize(indices); row += columns) {
    for (std::int64_t column = 0; column < columns; ++column)
      visit(row + column, wrap_index(indices[row + column]) * columns + column);
  }
}

/// Adds the updates to `totals`, which are kept as `Total` and added as `Sum`.
template <class T, class Sum, class Total>
void add_updates(const KernelCall& call, std::span<Total> totals) {
  for_each_along(call, [totals, updates = call.input<T>(2)](std::int64_t i, std::int64_t offset) {
    totals[offset] = static_cast<Total>(convert<Sum>(totals[offset]) + convert<Sum>(updates[i]));
  });
}

template <class T>
void scatter_along_kernel(const KernelCall& call) {
  // The rounding error of a sequential sum grows with its length.
  constexpr std::int64_t max_f32_terms = 128;
  const std::span<T> result = call.output<T>();
  const std::span<const T> updates = call.input<T>(2);
  std::ranges::copy(call.input<T>(0), result.begin());
  if (!call.attribute<bool>("add"))
    return for_each_along(
        call, [&](std::int64_t i, std::int64_t offset) { result[offset] = updates[i]; });
  if constexpr (std::is_same_v<T, float>) {
    if (call.inputs[1].sizes[0] > max_f32_terms) {
      const std::span<double> totals = get_thread_scratch_array<double>(result.size());
      std::ranges::copy(result, totals.begin());
      add_updates<T, double>(call, totals);
      std::ranges::transform(totals, result.begin(), convert<float, double>);
      return;
    }
  }
  add_updates<T, std::conditional_t<std::is_floating_point_v<T>, T, std::uint64_t>>(call, result);
}

void register_along_axis(OpRegistry& registry) {
  registry.add({
      .name = "take_along_axis",
      .min_inputs = 2,
      .attributes = {{"axis", -1}},
      .infer =
          [](const Node& node) {
            return TensorTypes{{node.dtype(0), infer_along_axis_shape(node)}};
          },
      .do_diff =
          [](const DiffContext& context) {
            return call_op("scatter_along_axis",
                           {zeros_like(context.inputs[0]), context.inputs[1], context.upstream()},
                           {{"axis", get_axis_attribute(context)}, {"add", true}});
          },
      .kernel = for_any_dtype([]<class T>(const KernelCall& call, T) {
        for_each_along(call, [x = call.input<T>(0), result = call.output<T>()](
                                 std::int64_t i, std::int64_t offset) { result[i] = x[offset]; });
      }),
      .batch_rank = count_axes_before_attribute,
      .type = OpType::shape,
  });
  registry.add({
      .name = "scatter_along_axis",
      .min_inputs = 3,
      .attributes = {{"axis", -1}, {"add", false}},
      .infer =
          [](const Node& node) {
            require_type(node.inputs[2].type(), {node.dtype(0), infer_along_axis_shape(node)},
                         "input", 2);
            return TensorTypes{node.inputs[0].type()};
          },
      .do_diff =
          [](const DiffContext& context) {
            if (!context.attribute<bool>("add"))
              return overwrite_gradients(context, take_with_node_indices);
            return Variables{
                context.upstream(), {}, take_with_node_indices(context, context.upstream())};
          },
      .kernel =
          for_any_dtype([]<class T>(const KernelCall& call, T) { scatter_along_kernel<T>(call); }),
      .batch_rank = count_axes_before_attribute,
      .type = OpType::shape,
  });
}

Variable broadcast_indices(const Variable& x, const Variable& indices, std::int64_t axis) {
  if (indices.shape().rank() != x.shape().rank())
    fail(ErrorCode::shape_mismatch, "the indices ", indices, " must have the rank of ", x);
  Extents sizes = extents(x);
  sizes[normalize_axis(axis, x.shape().rank())] = extent(indices, axis);
  return broadcast_to(as_indices(indices), make_size_list(x, sizes));
}

Variable make_scatter_along_axis(const Variable& base, const Variable& indices,
                                 const Operand& updates, std::int64_t axis, bool add) {
  const Variable broadcast = broadcast_indices(base, indices, axis);
  return make(
      "scatter_along_axis",
      {base, broadcast, broadcast_like(updates.resolve(base.graph(), base.dtype()), broadcast)},
      {{"axis", axis}, {"add", add}});
}

/// x with the axes that `coordinates` indexes flattened into one, and the coordinates as indices of
/// that.
struct FlattenedCoordinates {
  FlattenedCoordinates(const Variable& x, const Variable& coordinates) {
    const Dim& count = coordinates.shape()[-1];
    if (!count.is_known() || count.size() > x.shape().rank())
      fail(ErrorCode::shape_mismatch, "the last axis of ", coordinates,
           " must have a known size of at most the rank of ", x);
    const auto depth = static_cast<int>(count.size());
    rows = reshaped(x, concat_extents({element_count(extents(x, 0, depth))}, extents(x, depth)));
    indices = make_filled(as_indices(coordinates),
                          extents(coordinates, 0, coordinates.shape().rank() - 1), 0);
    for (int axis = 0; axis < depth; ++axis) {
      const Variable index =
          make("wrap_indices", {select(coordinates, -1, axis), get_axis_size(x, axis)});
      indices = axis == 0 ? index : indices * extent(x, axis).scalar(x) + index;
    }
  }

  Variable rows;
  Variable indices;
};

}  // namespace

void register_scatter_ops(OpRegistry& registry) {
  registry.add(make_scatter_op("scatter_update", Accepts::anything, update_gradients));
  registry.add(make_scatter_op("scatter_multiply", Accepts::numbers, scatter_multiply_gradients));
  registry.add(make_scatter_op("scatter_max", Accepts::anything, extremum_gradients));
  registry.add(make_scatter_op("scatter_min", Accepts::anything, extremum_gradients));
  register_along_axis(registry);
  registry.add({
      .name = "wrap_indices",  // (indices, size): the same as i64 from 0, or an error.
      .min_inputs = 2,
      .first_static_input = 1,
      .attributes = {{"from_end", true}},
      .infer =
          [](const Node& node) {
            require_indices(node.inputs[0]);
            infer_static_size(node, 1);
            return TensorTypes{{DType::i64, node.shape(0)}};
          },
  });
}

Variable scatter_update(const Input& base, const Input& indices, const Input& updates,
                        std::int64_t axis) {
  return make("scatter_update", {base, indices, updates}, {{"axis", axis}});
}
Variable scatter_subtract(const Input& base, const Input& indices, const Input& updates,
                          std::int64_t axis) {
  return scatter_add(base, indices, -updates, axis);
}
Variable scatter_multiply(const Input& base, const Input& indices, const Input& updates,
                          std::int64_t axis) {
  return make("scatter_multiply", {base, indices, updates}, {{"axis", axis}});
}
Variable scatter_divide(const Input& base, const Input& indices, const Input& updates,
                        std::int64_t axis) {
  if (!is_floating(base.dtype()))
    fail(ErrorCode::dtype_mismatch, "scatter_divide takes floating-point values, not ", base);
  return scatter_multiply(base, indices, 1 / updates, axis);
}
Variable scatter_max(const Input& base, const Input& indices, const Input& updates,
                     std::int64_t axis) {
  return make("scatter_max", {base, indices, updates}, {{"axis", axis}});
}
Variable scatter_min(const Input& base, const Input& indices, const Input& updates,
                     std::int64_t axis) {
  return make("scatter_min", {base, indices, updates}, {{"axis", axis}});
}

Variable take_along_axis(const Input& x, const Input& indices, std::int64_t axis) {
  return make("take_along_axis", {x, broadcast_indices(x, indices, axis)}, {{"axis", axis}});
}
Variable scatter_along_axis(const Input& base, const Input& indices, const Operand& updates,
                            std::int64_t axis) {
  return make_scatter_along_axis(base, indices, updates, axis, false);
}
Variable scatter_add_along_axis(const Input& base, const Input& indices, const Operand& updates,
                                std::int64_t axis) {
  return make_scatter_along_axis(base, indices, updates, axis, true);
}

Variable gather_nd(const Input& x, const Input& indices) {
  const FlattenedCoordinates flat(x, indices);
  return gather(flat.rows, flat.indices);
}

Variable scatter_at_coordinates(std::string_view op, const Variable& base,
                                const Variable& coordinates, const Variable& updates) {
  const FlattenedCoordinates flat(base, coordinates);
  return reshape(make(op, {flat.rows, flat.indices, updates}), shape_of(base));
}
Variable scatter_nd(const Input& base, const Input& indices, const Input& updates) {
  return scatter_at_coordinates("scatter_update", base, indices, updates);
}
Variable scatter_add_nd(const Input& base, const Input& indices, const Input& updates) {
  return scatter_at_coordinates("scatter_add", base, indices, updates);
}

Variable invert_permutation(const Input& x) {
  return scatter_along_axis(zeros_like(x), x, cast(positions(x, -1), x.dtype()));
}

}  // namespace gradgraph
