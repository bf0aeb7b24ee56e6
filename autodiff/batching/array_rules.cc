// Batching rules of the ops that take sizes, axes or indices.

#include "autodiff/batching/rules.h"
#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/extent_forms.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph::batching {
namespace {

/// A static input in which `offset` is added to the values from `low` to `high`.
Variable offset_values(const Variable& list, std::int64_t low, std::int64_t high,
                       std::int64_t offset) {
  if (list.kind() != VariableKind::constant) {
    const Variable values = as_indices(list);
    return where(logical_and(values >= low, values <= high), values + offset, values);
  }
  Integers values = list.value().to_vector<std::int64_t>();
  for (std::int64_t& value : values) value += value >= low && value <= high ? offset : 0;
  return make_list_constant(list, values);
}

/// The same axes in a batched value. Those that count from the end are unchanged.
Variable shift_axes(const Variable& axes) { return offset_values(axes, 0, max_rank, 1); }

/// For an op whose static input `axes_input` lists axes, or is omitted to select all.
BatchedResults replay_with_shifted_axes(const BatchContext& context, Variables inputs,
                                        std::size_t axes_input) {
  if (axes_input < inputs.size()) {
    inputs[axes_input] = shift_axes(inputs[axes_input]);
  } else {
    inputs.push_back(make_list_constant(inputs[0], axis_range(1, inputs[0].shape().rank())));
  }
  return replay(context, inputs);
}

BatchedResults batch_axes_op(const BatchContext& context) {
  return replay_with_shifted_axes(context, context.get_variables(), 1);
}

int get_example_axis(const BatchContext& context) {
  return normalize_axis(get_axis_attribute(context), context.shape(0).rank());
}

Variables replay_along_axis(const BatchContext& context, const Variables& inputs, int axis) {
  Node node = static_cast<const Node&>(context);
  node.attributes[node.attribute_index("axis")] = std::int64_t{axis};
  return replay(node, inputs);
}

// Shapes

BatchedResults batch_shape_of(const BatchContext& context) {
  const Variable& x = context.get_variable(0);
  return BatchedValues(1, {x.shape().has_rank() ? make_size_list(x, extents(x, 1))
                                                : slice(shape_of(x), {.start = 1}),
                           false});
}

BatchedResults batch_reshape(const BatchContext& context) {
  const Variable sizes =
      offset_values(context.get_variable(1), first_axis_code - max_rank, first_axis_code, -1);
  // A size that is copied from the input leaves -1 defined for an empty batch.
  const Extent batch_size =
      sizes.kind() == VariableKind::constant ? first_axis_code : context.batch.size();
  return reshape(context.get_variable(0), prepend_sizes({batch_size}, sizes));
}

BatchedResults batch_flatten(const BatchContext& context) {
  const Variable& x = context.get_variable(0);
  const bool has_one_column = get_axis_attribute(context) == context.shape(0).rank();
  const int first_column_axis =
      1 + (has_one_column ? context.shape(0).rank() : get_example_axis(context));
  return reshaped(x, {context.batch.size(), element_count(extents(x, 1, first_column_axis)),
                      element_count(extents(x, first_column_axis))});
}

BatchedResults batch_squeeze(const BatchContext& context) {
  if (context.inputs.size() > 1) return batch_axes_op(context);
  return reshape(context.get_variable(0),
                 prepend_sizes({context.batch.size()},
                               make_list_constant(context.get_variable(0),
                                                  context.outputs[0].shape().sizes())));
}

BatchedResults batch_transpose(const BatchContext& context) {
  const Variable& x = context.get_variable(0);
  Integers reversed = axis_range(0, context.shape(0).rank());
  std::ranges::reverse(reversed);
  const Variable order =
      context.inputs.size() > 1 ? context.get_variable(1) : make_list_constant(x, reversed);
  return replay(context, {x, prepend_sizes({0}, shift_axes(order))});
}

void add_shape_rules(BatchingRules& rules) {
  rules["shape_of"] = batch_shape_of;
  rules["reshape"] = batch_reshape;
  rules["flatten"] = batch_flatten;
  rules["squeeze"] = batch_squeeze;
  rules["transpose"] = batch_transpose;
  rules["broadcast_to"] = [](const BatchContext& context) {
    return broadcast_to(align_rank(context.get_variable(0), context.get_result_rank()),
                        prepend_sizes({context.batch.size()}, context.get_variable(1)));
  };
  rules["sum_to"] = [](const BatchContext& context) {
    return sum_examples_to(context.batch, context.get_variable(0), context.get_variable(1),
                           context.get_result_rank());
  };
  rules["slice"] = [](const BatchContext& context) {
    return replay_with_shifted_axes(context, context.get_variables(), 3);
  };
  rules["slice_gradient"] = [](const BatchContext& context) {
    Variables inputs = context.get_variables();
    inputs[1] = prepend_sizes({context.batch.size()}, inputs[1]);
    return replay_with_shifted_axes(context, inputs, 4);
  };
}

// Indices

/// Each example's indices into `axis` of its table, as indices into the merged tables.
Variable offset_indices(const BatchContext& context, const Variable& tables, int axis) {
  const Extent size = extent(tables, axis + 1);
  const Variable indices = make("wrap_indices", {context.get_variable(1), size.list(tables)});
  return indices + align_to_axis(iota(tables, context.batch.size()) * size.scalar(tables), 0,
                                 indices.shape().rank());
}

BatchedResults batch_gather(const BatchContext& context) {
  const int axis = get_example_axis(context);
  const Variable& table = context.get_variable(0);
  const Variable& indices = context.get_variable(1);
  if (!context.is_batched(1)) return gather(table, indices, axis + 1);
  const Variable gathered =
      context.is_batched(0)
          ? gather(merge_batch_axis(table, axis), offset_indices(context, table, axis), axis)
          : gather(table, indices, axis);
  return axis == 0 ? gathered : move_axis(gathered, axis, 0);
}

BatchedResults batch_scatter(const BatchContext& context) {
  const int axis = get_example_axis(context);
  const Variable base = context.batch.broadcast(context.operands[0]);
  const Variable updates = context.batch.broadcast(context.operands[2]);
  if (!context.is_batched(1))
    return replay_along_axis(context, {base, context.get_variable(1), updates}, axis + 1);
  const Variables merged_inputs{merge_batch_axis(base, axis), offset_indices(context, base, axis),
                                move_axis(updates, 0, axis)};
  return split_batch_axis(context.batch, replay_along_axis(context, merged_inputs, axis)[0], axis,
                          extent(base, axis + 1));
}

}  // namespace

void add_array_rules(BatchingRules& rules) {
  add_shape_rules(rules);
  for (const char* op : {"expand_dims", "sum", "prod", "max", "min", "mean", "logsumexp", "argmax",
                         "argmin", "softmax", "log_softmax"})
    rules[op] = batch_axes_op;
  for (const char* op : {"concat", "split", "cumsum", "cumprod", "linear_recurrence",
                         "take_along_axis", "scatter_along_axis"}) {
    rules[op] = [](const BatchContext& context) {
      return replay_along_axis(context, context.broadcast_variables(),
                               get_example_axis(context) + 1);
    };
  }
  rules["gather"] = batch_gather;
  for (const char* op :
       {"scatter_add", "scatter_update", "scatter_multiply", "scatter_max", "scatter_min"})
    rules[op] = batch_scatter;
  for (const char* op : {"matrix_transpose", "one_hot", "wrap_indices"})
    rules[op] = replay_on_operands;
  rules["search_sorted"] = [](const BatchContext& context) {
    return context.is_batched(0) ? BatchedResults() : replay_on_operands(context);
  };
}

}  // namespace gradgraph::batching
