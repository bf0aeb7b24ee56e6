// Layers and losses, by ND4J's names and with its arguments.

#include "ops/extent.h"
#include "ops/ops.h"
#include "samediff/batch_norm_arguments.h"
#include "samediff/catalog.h"

namespace gradgraph::samediff {
namespace {

using enum OpType;

Variable build_batch_norm(const Call& call) {
  const BatchNormArguments arguments(call);
  const Variable result = (call[0] - arguments.mean) * arguments.gain;
  return arguments.offset.defined() ? result + arguments.offset : result;
}

Variable build_layer_norm(const Call& call) {
  const auto align = [&](const Variable& x) {
    return align_to_axis(x, call.get_flag(0, true) ? 1 : -1, call[0].shape().rank());
  };
  const Variable result = standardize(call[0], call.get_integers()) * align(call[1]);
  return call.has_input(2) ? result + align(call[2]) : result;
}

/// With a seed, the mask depends only on it and the shape, so that dropout_bp can draw it again.
Variable build_dropout(const Call& call) {
  require_fraction("the float argument", call.get_float(0));
  const double rate = call.get_flag(0) ? call.get_float(0) : 1 - call.get_float(0);
  const auto seed = static_cast<std::uint64_t>(call.get_integer(0));
  if (seed == 0 && !call.has_input(1)) return dropout(call[0], rate);
  const Variable sizes = call.has_input(1) ? call[1] : shape_of(call[0]);
  const Variable one = make_scalar_like(call[0], 1);
  if (seed == 0) return multiply_or_zero(dropout(broadcast_to(one, sizes), rate), call[0]);
  const Variable uniform =
      make("random_uniform", {one.graph().constant(Tensor::scalar(seed)), sizes});
  const Variable mask = where(uniform < rate, 0, make_scalar_like(one, 1 / (1 - rate)));
  return if_training(multiply_or_zero(mask, call[0]), call[0]);
}

/// Gives the hidden state and the cell state at every step.
Variables build_lstm(const Call& call) {
  const Variable& input_weights = call[3];
  const Variable& hidden_weights = call[4];
  Variables gate_biases = split(call[7], 4);
  gate_biases[1] += call.get_float(2);
  const Variable bias = concat(gate_biases);
  const double projection_clip = call.get_float(1);
  const auto step = [&](const Variables& state, const Variables& elements) {
    const LstmResult next = lstm_cell(elements[0], input_weights, hidden_weights, bias,
                                      {.initial_hidden = state[0],
                                       .initial_cell = state[1],
                                       .peepholes = call.get_integer(0) != 0 ? call[5] : Variable(),
                                       .cell_clip = call.get_float(0)});
    Variable hidden = next.hidden;
    if (call.get_integer(1) != 0) {
      hidden = matmul(hidden, call[6]);
      if (projection_clip > 0) hidden = clip(hidden, -projection_clip, projection_clip);
    }
    return ScanResult{{hidden, next.cell}, {hidden, next.cell}};
  };
  return scan(step, {call[1], call[2]}, {call[0]}).outputs;
}

/// `inputs` and the result are [batch, heads, features, time]. The weights, if requested, are
/// [batch, heads, keys, queries].
Variables apply_attention(const Call& call, const Variables& inputs, std::size_t mask_input) {
  AttentionOptions options{.scale = call.get_integer(0) != 0 ? std::nullopt : std::optional(1.0)};
  if (call.has_input(mask_input)) {
    // ND4J subtracts 1e9 from masked scores, which cancels if all keys are masked.
    const Variable mask = cast(call[mask_input], DType::boolean);
    options.mask =
        expand_dims(logical_or(mask, logical_not(any(mask, -1, {.keep_dims = true}))), {1, 2});
  }
  const auto attend_to = [&](const Variable& value) {
    return matrix_transpose(
        attention(matrix_transpose(inputs[0]), matrix_transpose(inputs[1]), value, options));
  };
  Variables results{attend_to(matrix_transpose(inputs[2]))};
  if (call.get_integer(1) != 0)
    results.push_back(attend_to(eye(make_filled(
        inputs[2], concat_extents(extents(inputs[2], 0, 2), Extents(2, extent(inputs[2], 3))),
        0))));
  return results;
}

Variables build_attention(const Call& call) {
  if (call[0].shape().rank() == 4) return apply_attention(call, call.inputs, 3);
  Variables results = apply_attention(
      call, {expand_dims(call[0], 1), expand_dims(call[1], 1), expand_dims(call[2], 1)}, 3);
  for (Variable& result : results) result = squeeze(result, 1);
  return results;
}

/// The projections are [heads, depth, features], and the last [heads * depth, features].
Variables build_multi_head_attention(const Call& call) {
  Variables projected;
  for (std::size_t i = 0; i < 3; ++i)
    projected.push_back(einsum("hdf,bft->bhdt", {call[3 + i], call[i]}));
  Variables results = apply_attention(call, projected, 7);
  results[0] =
      einsum("bhdt,hdf->bft",
             {results[0],
              reshaped(call[6], {extent(call[5], 0), extent(call[5], 1), extent(call[6], 1)})});
  return results;
}

/// `axis`, if any, is one that the loss has summed, and that the weights may still have.
LossOptions make_loss_options(const Call& call, std::optional<std::int64_t> axis = {}) {
  constexpr std::array reductions{Reduction::none, Reduction::sum, Reduction::weighted_mean,
                                  Reduction::nonzero_mean};
  if (call.get_integer(0) < 0 || call.get_integer(0) > 3)
    fail(ErrorCode::invalid_argument, "the reduction must be from 0 to 3, not ",
         call.get_integer(0));
  Variable weights = call[1];
  if (axis && weights.shape().rank() == call[0].shape().rank())
    weights = weights.shape().rank() == 2 ? reshape(weights, {-1}) : squeeze(weights, *axis);
  return {reductions.at(call.get_integer(0)), weights, call.get_float(0)};
}

/// Integer labels of the logits' rank are one-hot, not class indices.
Variable convert_labels(const Variable& labels, const Variable& logits) {
  const bool is_one_hot =
      !is_floating(labels.dtype()) && labels.shape().rank() == logits.shape().rank();
  return is_one_hot ? cast(labels, logits.dtype()) : labels;
}

void add_losses(EntryTable& table) {
  constexpr std::string_view with_smoothing =
      "logits, weights, labels; i: reduction; f: [label smoothing]";
  table.add("softmax_cross_entropy_loss", loss, {{3}, {1}, {0, 1}}, with_smoothing,
            [](const Call& call) {
              return softmax_cross_entropy(call[0], convert_labels(call[2], call[0]),
                                           make_loss_options(call, -1));
            });
  table.add("sigm_cross_entropy_loss", loss, {{3}, {1}, {0, 1}}, with_smoothing,
            [](const Call& call) {
              return sigmoid_cross_entropy(call[0], call[2], make_loss_options(call));
            });
  for (const auto [names, function] :
       NamedFunctions<decltype(&hinge_loss)>{{"mean_sqerr_loss", mean_squared_error},
                                             {"absolute_difference_loss", mean_absolute_error},
                                             {"hinge_loss", hinge_loss}}) {
    table.add(names, loss, {{3}, {1}}, "predictions, weights, labels; i: reduction",
              [function](const Call& call) {
                return function(call[0], call[2], make_loss_options(call));
              });
  }
  table.add("cosine_distance_loss", loss, {{3}, {2}},
            "predictions, weights, labels; i: reduction, axis", [](const Call& call) {
              const std::int64_t axis = call.get_integer(1);
              const Variable result =
                  cosine_distance_loss(call[0], call[2], axis, make_loss_options(call, axis));
              return call.get_integer(0) == 0 ? expand_dims(result, axis) : result;
            });
  table.add("sparse_softmax_cross_entropy_loss_with_logits", loss, {{2}}, "labels, logits",
            [](const Call& call) {
              return softmax_cross_entropy(call[1], as_indices(call[0]), {Reduction::none});
            });
  table.add("softmax_cross_entropy_loss_with_logits", loss, {{2}, {0, 1}},
            "logits, labels; i: [class axis]", [](const Call& call) {
              const std::int64_t axis = call.get_integer(0, -1);
              return softmax_cross_entropy(move_axis(call[0], axis, -1),
                                           move_axis(convert_labels(call[1], call[0]), axis, -1),
                                           {Reduction::none});
            });
  table.add("l2_loss", loss, {}, "", [](const Call& call) { return l2_loss(call[0]); });
}

}  // namespace

void add_network_entries(EntryTable& table) {
  table.add("bias_add biasadd", broadcast, {.inputs = {2}, .flags = {0, 1}},
            "x, bias; b: [channels first]", [](const Call& call) {
              return bias_add(call[0], call[1],
                              call.get_flag(0) ? Layout::channels_first : Layout::channels_last);
            });
  table.add(
      "batchnorm batchnorm_new", float_transform, {{3, 5}, {2, unlimited}, {1}},
      "x, mean, variance, [scale], [offset]; i: apply scale, apply offset, [axes...]; f: epsilon",
      build_batch_norm);
  table.add("layer_norm", float_transform, {{2, 3}, {1, unlimited}, {}, {0, 1}},
            "x, gain, [bias]; i: axes...; b: [channels first = true]; or x, scale, offset with f: "
            "[epsilon]",
            build_layer_norm);
  table.add("dropout", float_transform, {{1, 2}, {0, 1}, {1}, {0, 1}},
            "x, [the mask's sizes]; i: [seed, which fixes the mask unless it is 0]; f: the "
            "fraction kept; b: [it is the fraction dropped]",
            build_dropout);
  table.add("lrn", float_transform, {{1}, {0, 1}, {3}},
            "channels last; i: [radius]; f: bias, alpha, beta", [](const Call& call) {
              return local_response_norm(
                  call[0], {call.get_integer(0, 5), call.get_float(0), call.get_float(1),
                            call.get_float(2), Layout::channels_last});
            });
  table.add(
      "lstm", custom, {{8}, {2}, {3}, {}, {2}},
      "x, h0, c0, Wx, Wh, peepholes, projection, bias; i: use peepholes, project; f: cell clip, "
      "projection clip, forget bias; or x, Wx, Wh, bias, h0, c0, [peepholes] with f: [cell_clip]; "
      "b: [reverse]",
      build_lstm);
  table.add(
      "dot_product_attention", custom, {{3, 4}, {1, 2}, {}, {}, {1, 2}},
      "queries, keys, values, each [batch, features, time], [mask]; i: scale, [give the weights]",
      build_attention);
  table.add("multi_head_dot_product_attention", custom, {{7, 8}, {1, 2}, {}, {}, {1, 2}},
            "queries, keys, values, Wq, Wk, Wv, Wo, [mask]; i: scale, [give the weights]",
            build_multi_head_attention);
  add_losses(table);
}

}  // namespace gradgraph::samediff
