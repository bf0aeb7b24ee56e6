// Batching rules of element-wise ops, linear algebra and the layers of networks.

#include <cmath>

#include "autodiff/batching/rules.h"
#include "ops/arithmetic.h"
#include "ops/batch_norm_parts.h"
#include "ops/linear_algebra.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/state.h"

namespace gradgraph::batching {
namespace {

/// With fewer columns, each example's matmul is bound by reading the shared left operand.
constexpr std::int64_t min_columns_for_separate_matmuls = 32;

/// One matmul over the rows of all examples.
Variable multiply_rows(const Variable& batched, const Variable& shared) {
  return reshaped(
      matmul(flatten(batched, -1), shared),
      concat_extents(extents(batched, 0, batched.shape().rank() - 1), {extent(shared, 1)}));
}

BatchedResults batch_matmul(const BatchContext& context) {
  const Variable& a = context.get_variable(0);
  const Variable& b = context.get_variable(1);
  const auto get_aligned = [&](std::size_t input) {
    const Variable& x = context.get_variable(input);
    return context.is_batched(input) ? align_rank(x, context.get_result_rank()) : x;
  };
  const auto is_shared_matrix = [&](std::size_t input) {
    return !context.is_batched(input) && context.shape(input).rank() == 2;
  };
  if (a.shape()[-1] == 1 && b.shape()[-2] == 1) return get_aligned(0) * get_aligned(1);
  if (is_shared_matrix(1)) return multiply_rows(a, b);
  if (is_shared_matrix(0) && b.shape()[-1].is_known() &&
      b.shape()[-1].size() < min_columns_for_separate_matmuls)
    return matrix_transpose(multiply_rows(matrix_transpose(b), matrix_transpose(a)));
  return replay_on_aligned_operands(context);
}

/// A shared matrix is factorized once, with the columns of all examples as its right-hand side.
BatchedResults batch_solve(const BatchContext& context) {
  if (context.is_batched(0)) return {};
  const Variable& b = context.get_variable(1);
  const int column_axis = context.shape(1).rank() - 1;
  const Variable solution =
      replay(context, {context.get_variable(0), merge_batch_axis(b, column_axis)})[0];
  return split_batch_axis(context.batch, solution, column_axis, extent(b, -1));
}

/// For an op whose results and first `merged_count` inputs have a first axis of independent
/// elements. A static input is the result's shape.
BatchedResults merge_into_first_axis(const BatchContext& context, std::size_t merged_count) {
  Variables inputs = context.get_variables();
  const Extent inner_size = extent(inputs[0], context.is_batched(0) ? 1 : 0);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i < merged_count) {
      inputs[i] = merge_batch_axis(context.batch.broadcast(context.operands[i]), 0);
    } else if (std::cmp_greater_equal(i, context.function->first_static_input)) {
      const Extents factors =
          concat_extents({context.batch.size()}, Extents(context.get_result_rank() - 1, 1));
      inputs[i] = as_indices(inputs[i]) * make_size_list(inputs[i], factors);
    } else if (context.is_batched(i)) {
      return {};
    }
  }
  Variables results = replay(context, inputs);
  for (Variable& result : results) result = split_batch_axis(context.batch, result, 0, inner_size);
  return results;
}

BatchingRule make_first_axis_rule(std::size_t merged_count) {
  return [=](const BatchContext& context) { return merge_into_first_axis(context, merged_count); };
}

/// The optional inputs broadcast along the merged axis: a mask, and an integer list of key lengths.
/// They are repeated only if one of them varies along it.
BatchedResults batch_attention(const BatchContext& context, std::size_t first_optional_input) {
  const auto get_full_rank = [&](std::size_t i) { return is_integer(context.dtype(i)) ? 1 : 4; };
  bool is_uniform = true;
  for (std::size_t i = first_optional_input; i < context.inputs.size(); ++i) {
    is_uniform &= !context.is_batched(i) &&
                  (context.shape(i).rank() < get_full_rank(i) || context.shape(i)[0] == 1);
  }
  if (is_uniform) return merge_into_first_axis(context, first_optional_input);
  BatchContext repeated = context;
  for (std::size_t i = first_optional_input; i < context.inputs.size(); ++i) {
    const Variable aligned =
        align_rank(context.batch.broadcast(context.operands[i]), get_full_rank(i));
    Extents sizes = extents(aligned);
    sizes[1] = extent(context.get_variable(0), -4);
    repeated.operands[i] = {broadcast_to(aligned, make_size_list(aligned, sizes)), true};
  }
  return merge_into_first_axis(repeated, context.inputs.size());
}

BatchedResults batch_layer_norm(const BatchContext& context) {
  return context.is_batched(1) || context.is_batched(2)
             ? batch_through(context, context.function->decompose)
             : replay_on_operands(context);
}

BatchedResults batch_batch_norm(const BatchContext& context) {
  if (context.inputs.size() == 3) return batch_through(context, context.function->decompose);
  return batch_through(context, [](const Node& node) {
    const Variable mode_check = check_finite(
        if_training(make_scalar_like(node.inputs[0], std::nan("")), 0),
        "a batch norm with running statistics cannot run in training mode on mapped examples, "
        "where the update of those statistics");
    return Variables{with_effects(normalize_with_running_statistics(node), {mode_check})};
  });
}

}  // namespace

void add_numeric_rules(BatchingRules& rules) {
  for (const char* op : {"identity", "stop_gradient", "cast", "bit_cast", "check_finite",
                         "polygamma", "random_uniform"})
    rules[op] = replay_on_operands;
  for (const char* op : {"where", "maximum_n"}) rules[op] = replay_on_aligned_operands;
  for (const char* op : {"recall", "mix_key", "same_shape", "squared_error",
                         "sigmoid_cross_entropy", "softmax_cross_entropy"})
    rules[op] = replay_on_broadcast_operands;
  rules["matmul"] = batch_matmul;
  rules["solve"] = rules["triangular_solve"] = batch_solve;
  for (const char* op : {"conv", "conv_input_gradient", "max_pool", "average_pool",
                         "average_pool_gradient", "im2col", "col2im"})
    rules[op] = make_first_axis_rule(1);
  rules["max_pool_gradient"] = rules["max_pool_select"] = make_first_axis_rule(2);
  rules["attention"] = [](const BatchContext& context) { return batch_attention(context, 3); };
  rules["attention_gradient"] = [](const BatchContext& context) {
    return batch_attention(context, 4);
  };
  rules["layer_norm"] = batch_layer_norm;
  rules["batch_norm"] = batch_batch_norm;
}

}  // namespace gradgraph::batching
