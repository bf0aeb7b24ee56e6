#include "autodiff/batching/rules.h"

#include "graph/body.h"
#include "ops/arrays.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/rules.h"
#include "ops/scan.h"
#include "ops/shaping.h"

namespace gradgraph::batching {
namespace {

const BatchingRules& get_rules() {
  // Never destroyed, like the op registry.
  static const BatchingRules* const rules = [] {
    auto table = std::make_unique<BatchingRules>();
    add_array_rules(*table);
    add_control_flow_rules(*table);
    add_numeric_rules(*table);
    return table.release();
  }();
  return *rules;
}

/// For a kernel that is called for each index of its leading axes, if the batch axis becomes one of
/// those.
BatchedResults extend_kernel_batch(const BatchContext& context) try {
  Node extended = static_cast<const Node&>(context);
  extended.inputs = context.broadcast_variables();
  extended.outputs = replay(context, extended.inputs);
  for (std::size_t i = 0; i < context.outputs.size(); ++i) {
    const Shape& shape = extended.outputs[i].shape();
    if (!shape.has_rank() || shape.rank() != context.outputs[i].shape().rank() + 1) return {};
  }
  const auto& get_batch_rank = context.function->batch_rank;
  if (get_batch_rank(extended) != get_batch_rank(context) + 1) return {};
  return extended.outputs;
} catch (const Error& error) {
  if (error.code() == ErrorCode::out_of_memory) throw;
  return {};  // The op's shape rule rejects another axis.
}

BatchedResults apply_vectorized_rule(const BatchContext& context) {
  const DifferentialFunction& function = *context.function;
  BatchedResults results;
  if (const auto rule = get_rules().find(function.name); rule != get_rules().end())
    results = rule->second(context);
  if (results.empty() && is_elementwise(function)) results = replay_on_aligned_operands(context);
  if (results.empty() && function.batch_rank) results = extend_kernel_batch(context);
  // A decomposition may have another gradient than the op's own rule gives.
  if (results.empty() && function.decompose && !function.do_diff)
    results = batch_through(context, function.decompose);
  return results;
}

BatchedResults loop_over_examples(const BatchContext& context) {
  Variables sequences;
  for (const BatchedValue& operand : context.operands) {
    if (operand.is_batched) sequences.push_back(operand.variable);
  }
  const auto step = [&](const Variables&, const Variables& elements) {
    Variables inputs;
    auto next_element = elements.begin();
    for (const BatchedValue& operand : context.operands)
      inputs.push_back(operand.is_batched ? *next_element++ : operand.variable);
    return ScanResult{{}, replay(context, inputs)};
  };
  return scan(step, {}, sequences).outputs;
}

}  // namespace

Variables BatchContext::get_variables() const {
  Variables variables;
  for (const BatchedValue& operand : operands) variables.push_back(operand.variable);
  return variables;
}

Variables BatchContext::broadcast_variables() const {
  Variables variables = get_variables();
  for (int i = 0; i < std::ssize(operands) && i < function->first_static_input; ++i)
    variables[i] = batch.broadcast(operands[i]);
  return variables;
}

bool requires_loop(const Node& node) {
  const auto lacks_rank = [](const Variable& x) { return !x.shape().has_rank(); };
  return node.function->name != "shape_of" && (std::ranges::any_of(node.inputs, lacks_rank) ||
                                               std::ranges::any_of(node.outputs, lacks_rank));
}

BatchedValues apply_batching_rule(const BatchContext& context) {
  for (std::size_t i = context.function->first_static_input; i < context.inputs.size(); ++i) {
    if (context.is_batched(i))
      fail(ErrorCode::invalid_argument, static_cast<const Node&>(context), ": input ", i,
           " holds sizes or axes, which cannot depend on a mapped value");
  }
  BatchedResults results;
  if (!requires_loop(context)) results = apply_vectorized_rule(context);
  if (results.empty()) results = loop_over_examples(context);
  return results;
}

BatchedResults replay_on_operands(const BatchContext& context) {
  return replay(context, context.get_variables());
}

BatchedResults replay_on_broadcast_operands(const BatchContext& context) {
  return replay(context, context.broadcast_variables());
}

BatchedResults replay_on_aligned_operands(const BatchContext& context) {
  Variables inputs = context.get_variables();
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (context.is_batched(i)) inputs[i] = align_rank(inputs[i], context.get_result_rank());
  }
  return replay(context, inputs);
}

BatchedResults batch_through(const BatchContext& context,
                             const std::function<Variables(const Node&)>& build) {
  Node scratch_node = static_cast<const Node&>(context);
  scratch_node.inputs = make_placeholders_like(context.inputs);
  BatchedValues arguments;
  for (std::size_t i = 0; i < context.inputs.size(); ++i) {
    if (scratch_node.inputs[i].kind() == VariableKind::placeholder)
      arguments.push_back(context.operands[i]);
  }
  Graph scratch = scratch_node.inputs[0].graph();
  scratch.set_outputs(build(scratch_node));
  return context.batch.inline_body(scratch, arguments);
}

Variable align_rank(const Variable& batched, int example_rank) {
  const Integers new_axes = axis_range(1, example_rank + 2 - batched.shape().rank());
  return new_axes.empty() ? batched : expand_dims(batched, new_axes);
}

Variable prepend_sizes(const Extents& prefix, const Variable& sizes) {
  if (sizes.kind() == VariableKind::constant) {
    const Integers values = read_integer_list(sizes.value());
    return make_size_list(sizes, concat_extents(prefix, Extents(values.begin(), values.end())));
  }
  Variables lists;
  for (const Extent& size : prefix) lists.push_back(size.list(sizes));
  const bool is_list = sizes.shape().has_rank() && sizes.shape().rank() == 1;
  lists.push_back(as_indices(is_list ? sizes : reshape(sizes, {-1})));
  return concat(lists);
}

Variable merge_batch_axis(const Variable& batched, int axis) {
  const Variable moved = axis == 0 ? batched : move_axis(batched, 0, axis);
  Extents sizes = extents(moved);
  sizes[axis + 1] = sizes[axis] * sizes[axis + 1];
  sizes.erase(sizes.begin() + axis);
  return reshaped(moved, sizes);
}

Variable split_batch_axis(const Batch& batch, const Variable& merged, int axis,
                          const Extent& inner_size) {
  Extents sizes = extents(merged);
  sizes[axis] = inner_size;
  sizes.insert(sizes.begin() + axis, batch.size());
  const Variable separated = reshaped(merged, sizes);
  return axis == 0 ? separated : move_axis(separated, axis, 0);
}

Variable sum_examples_to(const Batch& batch, const Variable& batched, const Variable& sizes,
                         int target_rank) {
  const Integers removed_axes = axis_range(1, batched.shape().rank() - target_rank);
  const Extents prefix = concat_extents({batch.size()}, Extents(removed_axes.size(), 1));
  const Variable total = make("sum_to", {batched, prepend_sizes(prefix, sizes)});
  return removed_axes.empty() ? total : squeeze(total, removed_axes);
}

}  // namespace gradgraph::batching
