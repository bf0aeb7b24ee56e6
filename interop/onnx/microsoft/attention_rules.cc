// ONNX Runtime's attention ops and rotary embedding, with the semantics of its CPU kernels.
//
// Queries, keys and values are converted to [batch, heads, time, depth].

#include <limits>

#include "interop/onnx/quantized_inputs.h"
#include "interop/onnx/rules.h"

namespace gradgraph::interop {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// From [batch, time, heads * depth].
Variable split_heads(const Variable& x, const Extent& head_count) {
  return swap_axes(reshaped(x, {extent(x, 0), extent(x, 1), head_count, extent(x, 2) / head_count}),
                   1, 2);
}

Variable merge_heads(const Variable& x) {
  return reshaped(swap_axes(x, 1, 2), {extent(x, 0), extent(x, 2), extent(x, 1) * extent(x, 3)});
}

/// A scale of 0 selects the default.
std::optional<double> get_scale(ForeignNode& node) {
  const double scale = node.real("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

void reject_inputs(const ForeignNode& node, std::size_t first, std::string_view description) {
  for (std::size_t i = first; i < node.inputs.size(); ++i) {
    if (node.has(i))
      fail(ErrorCode::invalid_argument, "input ", i, ", for ", description, ", is not supported");
  }
}

/// Rotates the leading pairs of x's last axis by the tables' rows at `token_positions`, which has
/// the shape [batch or 1, time].
Variable rotate_pairs(const Variable& x, const Variable& token_positions, const Variable& cos_table,
                      const Variable& sin_table, bool is_interleaved) {
  const Variable cosine = expand_dims(gather(cos_table, token_positions), 1);
  const Variable sine = expand_dims(gather(sin_table, token_positions), 1);
  const Extent half = extent(cos_table, 1);
  const Extents leading = extents(x, 0, 3);
  const int pair_axis = is_interleaved ? -1 : -2;
  const Variables parts = unstack(
      reshaped(slice_axis(x, 3, 0, half * 2),
               concat_extents(leading, is_interleaved ? Extents{half, 2} : Extents{2, half})),
      pair_axis);
  const Variable rotated = reshaped(
      stack({parts[0] * cosine - parts[1] * sine, parts[0] * sine + parts[1] * cosine}, pair_axis),
      concat_extents(leading, {half * 2}));
  const Extent remaining = extent(x, 3) - half * 2;
  return remaining.known() == 0
             ? rotated
             : reshaped(concat({rotated, slice_axis(x, 3, half * 2, remaining)}, 3), extents(x));
}

Variable import_rotary_embedding(ForeignNode& node) {
  if (node.flag("is_packed_batching") || node.real("scale", 1) != 1)
    fail(ErrorCode::invalid_argument,
         "is_packed_batching and a scale other than 1 are not supported");
  const bool has_head_axis = node[0].shape().rank() == 4;
  const std::int64_t head_count = node.integer("num_heads", 0);
  const std::int64_t rotated_size = node.integer("rotary_embedding_dim", 0);
  const auto get_table = [&](std::size_t input) {
    return rotated_size == 0 ? node.setting(input)
                             : slice_axis(node.setting(input), 1, 0, rotated_size / 2);
  };
  const Variable cos_table = get_table(2);
  const Variable x =
      has_head_axis
          ? node[0]
          : split_heads(node[0], head_count > 0 ? head_count
                                                : extent(node[0], 2) / (extent(cos_table, 1) * 2));
  Variable token_positions = as_indices(node[1]);
  // One number is the position of the first token.
  if (token_positions.shape().rank() < 2)
    token_positions = expand_dims(reshape(token_positions, Shape{}) + iota(x, extent(x, 2)), 0);
  const Variable y =
      rotate_pairs(x, token_positions, cos_table, get_table(3), node.flag("interleaved"));
  return has_head_axis ? y : merge_heads(y);
}

/// Whether each key is padding, shaped to broadcast to the scores. A mask of rank 1 holds the end
/// of each sequence, optionally followed by the starts.
Variable find_padding(const Variable& mask, const Variable& key) {
  const int rank = mask.shape().rank();
  if (rank == 2) return expand_dims(mask <= 0, {1, 2});
  if (rank == 3) return expand_dims(mask <= 0, 1);
  if (rank != 1) fail(ErrorCode::shape_mismatch, "the mask must have rank 1, 2 or 3, not ", rank);
  const Extent batch = extent(key, 0);
  const Variable padded = concat({as_indices(mask), zeros_like(iota(key, batch))});
  const Variable bounds = reshaped(padded, {extent(padded, 0) / batch, batch, 1, 1, 1});
  const Variable key_positions = iota(key, extent(key, 2));
  return logical_or(key_positions >= select(bounds, 0, 0), key_positions < select(bounds, 0, 1));
}

struct AttentionOperands {
  Variable query;
  Variable key;
  Variable value;
  Variable padding_mask{};
  Variable bias{};
  Variable past_key{};
  Variable past_value{};
};

/// Returns the result, and the keys and the values after the past ones.
Variables attend_with_past(ForeignNode& node, const AttentionOperands& operands) {
  const Variable& query = operands.query;
  const bool has_past = operands.past_key.defined();
  const Variable key = has_past ? concat({operands.past_key, operands.key}, 2) : operands.key;
  const Variable value =
      has_past ? concat({operands.past_value, operands.value}, 2) : operands.value;
  AttentionOptions options{.mask = operands.bias, .scale = get_scale(node)};
  const double padding_score = node.real("mask_filter_value", -10000);
  if (operands.padding_mask.defined()) {
    const Variable scores =
        where(find_padding(operands.padding_mask, key), make_scalar_like(query, padding_score), 0);
    options.mask = options.mask.defined() ? options.mask + scores : scores;
  }
  if (node.flag("unidirectional")) {
    options.causal = !has_past && always_equal({query.shape()[2]}, {key.shape()[2]});
    if (!options.causal) {
      // The last query attends to every key, however many there are.
      const Variable rows = positions(query, 2);
      const Variable past_length = (extent(key, 2) - extent(operands.key, 2)).scalar(key);
      const Variable is_visible = logical_or(iota(key, extent(key, 2)) <= rows + past_length,
                                             rows == axis_size(query, 2) - 1);
      options.mask =
          options.mask.defined() ? where(is_visible, options.mask, minus_infinity) : is_visible;
    }
  }
  return {merge_heads(attention(query, key, value, options)), key, value};
}

/// `projected` holds the queries, keys and values of Attention or QAttention, side by side.
Variables attend_projected(ForeignNode& node, const Variable& projected, const Variable& mask,
                           const Variable& past, const Variable& bias) {
  if (node.flag("past_present_share_buffer") || node.flag("do_rotary"))
    fail(ErrorCode::invalid_argument, "past_present_share_buffer and do_rotary are not supported");
  const auto head_count = node.required<std::int64_t>("num_heads");
  const Integers given_sizes = node.integers("qkv_hidden_sizes");
  const Variable sizes = given_sizes.empty()
                             ? make_size_list(projected, Extents(3, extent(projected, 2) / 3))
                             : make_list_constant(projected, given_sizes);
  Variables parts =
      call_op("split", {projected, sizes}, {{"axis", std::int64_t{2}}, {"count", std::int64_t{3}}});
  for (Variable& part : parts) part = split_heads(part, head_count);
  AttentionOperands operands{parts[0], parts[1], parts[2], mask, bias};
  if (past.defined()) {
    operands.past_key = select(past, 0, 0);
    operands.past_value = select(past, 0, 1);
  }
  const Variables results = attend_with_past(node, operands);
  if (node.output_count < 2) return {results[0]};
  return {results[0], stack({results[1], results[2]})};
}

Variables import_attention(ForeignNode& node) {
  reject_inputs(node, 6, "a shared cache");
  return attend_projected(node, add_optional_input(matmul(node[0], node[1]), node, 2),
                          find_input(node, 3), find_input(node, 4),
                          find_input(node, 5, Role::setting));
}

Variables import_quantized_attention(ForeignNode& node) {
  const Variable sums = multiply_quantized(node[0], get_zero_point(node, 6, DType::f64), node[1],
                                           get_zero_point(node, 7, DType::f64));
  const Variable factor = get_quantization_setting(node, 3) * get_quantization_setting(node, 4);
  return attend_projected(node, cast(sums, factor.dtype()) * factor + node[2], find_input(node, 5),
                          find_input(node, 8), {});
}

Variables import_multi_head_attention(ForeignNode& node) {
  reject_inputs(node, 8, "a shared cache");
  const auto head_count = node.required<std::int64_t>("num_heads");
  Variables parts{node[0], find_input(node, 1), find_input(node, 2)};
  // Packed inputs are [batch, time, heads, 3 or 2, depth].
  if (!node.has(2)) {
    const std::size_t first = node.has(1) ? 1 : 0;
    for (std::size_t i = first; i < parts.size(); ++i) {
      const Variable part = select(node[first], 3, static_cast<std::int64_t>(i - first));
      parts[i] = merge_heads(swap_axes(part, 1, 2));
    }
  }
  Extent offset = 0;
  for (Variable& part : parts) {
    // A key and a value that already have a head axis include their bias.
    if (part.shape().rank() == 4) continue;
    const Extent size = extent(part, 2);
    part =
        split_heads(node.has(3) ? part + slice_axis(node[3], 0, offset, size) : part, head_count);
    offset = offset + size;
  }
  AttentionOperands operands{parts[0],
                             parts[1],
                             parts[2],
                             find_input(node, 4),
                             find_input(node, 5, Role::setting),
                             find_input(node, 6),
                             find_input(node, 7)};
  return attend_with_past(node, operands);
}

/// A cache of `capacity` rows: each example's first `past_lengths` rows of `past`, then `rows`,
/// then zeros.
Variable append_to_cache(const Variable& past, const Variable& rows, const Variable& past_lengths,
                         const Extent& capacity) {
  const Variable all_rows =
      concat({past.defined() ? past : slice_axis(rows, 2, 0, 0), rows,
              make_filled(rows, {extent(rows, 0), extent(rows, 1), 1, extent(rows, 3)}, 0)},
             2);
  const Variable targets = align_to_axis(iota(rows, capacity), 2, 4);
  const Variable row_count = axis_size(rows, 2);
  const Variable first_new_row = axis_size(all_rows, 2) - 1 - row_count;
  const Variable sources = where(targets < past_lengths, targets,
                                 first_new_row + minimum(targets - past_lengths, row_count));
  return reshaped(take_along_axis(all_rows, sources, 2),
                  {extent(rows, 0), extent(rows, 1), capacity, extent(rows, 3)});
}

/// Attention with the score matrix in memory, for what `attention` lacks: a `softcap` on the
/// scores, and a `sink` score for each head that joins only the denominator of the softmax.
Variable attend_explicitly(const Variable& query, const Variable& key, const Variable& value,
                           const AttentionOptions& options, double softcap, const Variable& sink) {
  const Variable key_heads =
      iota(query, extent(query, 1)) / (extent(query, 1) / extent(key, 1)).scalar(query);
  Variable scores = matmul(query, matrix_transpose(gather(key, key_heads, 1)));
  scores = options.scale ? scores * *options.scale
                         : scores * rsqrt(extent(query, 3).scalar(query, query.dtype()));
  if (softcap > 0) scores = softcap * tanh(scores / softcap);
  scores += options.mask;
  if (sink.defined())
    scores = concat(
        {scores, broadcast_to(align_to_axis(sink, 1, 4),
                              make_size_list(query, concat_extents(extents(query, 0, 3), {1})))},
        3);
  return matmul(slice_axis(softmax(scores), 3, 0, extent(key, 2)), gather(value, key_heads, 1));
}

Variables import_group_query_attention(ForeignNode& node) {
  reject_inputs(node, 12, "a quantized cache or a fused norm");
  node.choice("k_quant_type", {"NONE"});
  node.choice("v_quant_type", {"NONE"});
  if (node.integer("qk_output", 0) != 0 || node.flag("sliding_window_cache") ||
      !node.flag("causal", true))
    fail(ErrorCode::invalid_argument,
         "qk_output, sliding_window_cache and causal = 0 are not supported");
  const Extent query_heads = node.required<std::int64_t>("num_heads");
  const Extent key_heads = node.required<std::int64_t>("kv_num_heads");
  const Variables parts =
      node.has(1) ? Variables{split_heads(node[0], query_heads), split_heads(node[1], key_heads),
                              split_heads(node[2], key_heads)}
                  : call_op("split",
                            {split_heads(node[0], query_heads + key_heads * 2),
                             make_size_list(node[0], {query_heads, key_heads, key_heads})},
                            {{"axis", std::int64_t{1}}, {"count", std::int64_t{3}}});
  Variable query = parts[0];
  Variable key = parts[1];

  // A first prompt is padded on the right, and has no past.
  const Variable max_length = as_indices(get_scalar_setting(node, 6));
  const Variable token_count = axis_size(query, 2);
  const Variable lengths = align_to_axis(reshape(as_indices(node[5]), {-1}) + 1, 0, 4);
  const Variable is_first_prompt = max_length == token_count;
  const Variable past_lengths = where(is_first_prompt, 0, lengths - token_count);
  const Variable query_positions = past_lengths + positions(query, 2);
  const bool is_interleaved = node.flag("rotary_interleaved");
  if (node.flag("do_rotary")) {
    Variable token_positions = flatten(query_positions);
    if (node.has(9))
      token_positions =
          where(is_first_prompt, token_positions + select(reshape(node[9], {-1}), 0, 0), node[9]);
    query = rotate_pairs(query, token_positions, node.setting(7), node.setting(8), is_interleaved);
    key = rotate_pairs(key, token_positions, node.setting(7), node.setting(8), is_interleaved);
  }
  const Extent capacity(
      reshape(node.has(3) ? maximum(max_length, axis_size(node[3], 2)) : max_length, {1}));
  key = append_to_cache(find_input(node, 3), key, past_lengths, capacity);
  const Variable value = append_to_cache(find_input(node, 4), parts[2], past_lengths, capacity);

  const Variable key_positions = iota(key, capacity);
  Variable is_visible = key_positions <= query_positions;
  if (const std::int64_t window = node.integer("local_window_size", -1); window >= 0)
    is_visible = logical_and(is_visible, key_positions > query_positions - window);
  Variable bias = make_scalar_like(query, 0);
  if (node.has(10))
    bias = pad_with_value(node.setting(10), {Margins{0, capacity - extent(node.setting(10), 3)}},
                          bias);
  const AttentionOptions options{.mask = where(is_visible, bias, minus_infinity),
                                 .scale = get_scale(node)};
  const double softcap = node.real("softcap", 0);
  const bool is_smooth = node.integer("smooth_softmax", 0) == 1;
  const Variable sink = node.has(11) ? node[11]
                        : is_smooth  ? make_filled(query, {1}, 0)
                                     : Variable();
  return {merge_heads(softcap > 0 || sink.defined()
                          ? attend_explicitly(query, key, value, options, softcap, sink)
                          : attention(query, key, value, options)),
          key, value};
}

}  // namespace

void add_microsoft_attention_rules(RuleTable& table) {
  table.add("com.microsoft.RotaryEmbedding", import_rotary_embedding);
  table.add("com.microsoft.Attention", import_attention);
  table.add("com.microsoft.QAttention", import_quantized_attention);
  table.add("com.microsoft.MultiHeadAttention", import_multi_head_attention);
  table.add("com.microsoft.GroupQueryAttention", import_group_query_attention);
}

}  // namespace gradgraph::interop
