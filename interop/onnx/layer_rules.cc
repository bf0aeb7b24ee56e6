// Normalization and dropout.

#include "interop/onnx/rules.h"

namespace gradgraph::interop {
namespace {

constexpr ReduceOptions keep_dims{.keep_dims = true};

/// In training mode the node also returns the new running statistics, with the biased variance.
Variables import_batch_norm(ForeignNode& node) {
  if (!node.flag("spatial", true))
    fail(ErrorCode::invalid_argument, "statistics for each pixel are not supported");
  const bool is_training = node.version < 7    ? !node.flag("is_test")
                           : node.version < 14 ? node.output_count > 1
                                               : node.flag("training_mode");
  const double rate = 1 - node.real("momentum", 0.9F);
  Variables results{build_batch_norm(
      node, {node.real("epsilon", 1e-5F), rate, is_training, Layout::channels_first})};
  if (!is_training) return results;
  Integers axes = axis_range(1, node[0].shape().rank());
  axes.at(0) = 0;
  const auto [mean, variance] = moments(stop_gradient(node[0]), axes);
  for (const auto& [input, batch_statistic] : {std::pair(3, mean), {4, variance}}) {
    const Variable running = node.input(input, Role::statistic);
    const Variable batch_value = cast(batch_statistic, running.dtype());
    results.push_back(running + (batch_value - running) * rate);
    if (running.kind() == VariableKind::parameter && !node.follows_run_mode)
      results[0] = with_effects(results[0], {track_average(running, batch_value, rate)});
  }
  if (node.version < 14) results.insert(results.end(), {mean, variance});
  return results;
}

Variables import_layer_norm(ForeignNode& node) {
  const Variable x =
      cast(node[0],
           size_of(node[1].dtype()) > size_of(node[0].dtype()) ? node[1].dtype() : node[0].dtype());
  const int rank = x.shape().rank();
  const int first = normalize_axis(node.integer("axis", -1), rank);
  const double epsilon = node.real("epsilon", 1e-5F);
  const DType stash_dtype = convert_onnx_dtype(node.integer("stash_type", 1));
  // The schema allows any further attribute.
  for (const auto& [name, value] : node.attributes) node.ignore({name});
  const Variable scale = cast(node[1], x.dtype());
  const Variable offset = node.has(2) ? cast(node[2], x.dtype()) : zeros_like(scale);
  const Variable sizes = make_size_list(x, extents(x, first));
  const auto fits_normalized_axes = [&](const Variable& operand) {
    return operand.shape().rank() <= rank - first;
  };
  const auto broadcast_to_normalized_axes = [&](const Variable& operand) {
    return operand.shape().rank() == rank - first && operand.shape()[0] != 1 && rank - first == 1
               ? operand
               : broadcast_to(operand, sizes);
  };
  Variables results{fits_normalized_axes(scale) && fits_normalized_axes(offset)
                        ? layer_norm(x, broadcast_to_normalized_axes(scale),
                                     broadcast_to_normalized_axes(offset), {epsilon})
                        : layer_norm(x, broadcast_to(make_scalar_like(x, 1), sizes),
                                     broadcast_to(make_scalar_like(x, 0), sizes), {epsilon}) *
                                  scale +
                              offset};
  // ONNX Runtime's own version of the op has the result in the dtype of the scale.
  results[0] = cast(results[0], node[1].dtype());
  if (node.output_count == 1) return results;
  const auto [mean, variance] = moments(cast(x, stash_dtype), axis_range(first, rank), keep_dims);
  return {results[0], mean, rsqrt(variance + epsilon)};
}

/// A window of even size extends further towards the higher channels.
Variable import_lrn(ForeignNode& node) {
  const auto size = node.required<std::int64_t>("size");
  const Variable x = node[0];
  const Variable rows =
      reshaped(square(x), {extent(x, 0), 1, extent(x, 1), element_count(extents(x, 2))});
  const Variable sums =
      sum(im2col(rows, {.window = {size, 1}, .padding = {(size - 1) / 2, 0, size / 2, 0}}), 2);
  const double alpha = node.real("alpha", 1e-4F) / static_cast<double>(size);
  return x *
         pow(node.real("bias", 1) + alpha * reshape(sums, shape_of(x)), -node.real("beta", 0.75));
}

Variables import_dropout(ForeignNode& node) {
  node.ignore({"seed"});
  const Variable x = node[0];
  const double given_rate = node.real("ratio", 0.5);
  const Variable rate = node.has(1)
                            ? cast(get_scalar_setting(node, 1), DType::f32)
                            : node.graph.constant(Tensor::scalar(static_cast<float>(given_rate)));
  const Variable true_constant = node.graph.constant(Tensor::scalar(true));
  const bool is_legacy_training = node.version < 7 && !node.flag("is_test");
  const Variable is_training = node.has(2)
                                   ? get_scalar_setting(node, 2)
                                   : node.graph.constant(Tensor::scalar(is_legacy_training));
  const auto with_mask = [&](const Variable& result, const Variable& mask) {
    return Variables{result, node.version < 10 ? cast(mask, x.dtype()) : mask};
  };
  const bool never_drops =
      is_training.kind() == VariableKind::constant && !is_training.value().item<bool>();
  // Before opset 12 the mask of an inference run is unspecified, and ONNX Runtime's is false.
  if (never_drops && !node.follows_run_mode)
    return with_mask(x, broadcast_like(node.graph.constant(Tensor::scalar(node.version >= 12)), x));
  const Variable drop_rate = node.follows_run_mode ? rate : where(is_training, rate, 0);
  const Variable kept = random_uniform({shape_of(x), DType::f32}) >= drop_rate;
  const Variable dropped = where(kept, x * cast(1 / (1 - drop_rate), x.dtype()), 0);
  return node.follows_run_mode
             ? with_mask(if_training(dropped, x), if_training(kept, true_constant))
             : with_mask(dropped, kept);
}

}  // namespace

void add_onnx_layer_rules(RuleTable& table) {
  table.add("BatchNormalization", import_batch_norm);
  table.add("LayerNormalization", import_layer_norm);
  table.add("InstanceNormalization", [](ForeignNode& node) {
    return instance_norm(node[0], node[1], node[2], {.epsilon = node.real("epsilon", 1e-5F)});
  });
  table.add("LRN", import_lrn);
  table.add("LpNormalization", [](ForeignNode& node) {
    const std::int64_t p = node.integer("p", 2);
    if (p != 1 && p != 2) fail(ErrorCode::invalid_argument, "p must be 1 or 2, not ", p);
    const Variable length = (p == 1 ? sum_abs : norm)(node[0], node.integer("axis", -1), keep_dims);
    return node[0] / where(length == 0, 1, length);
  });
  table.add("Dropout", import_dropout);
}

}  // namespace gradgraph::interop
