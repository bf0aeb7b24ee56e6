#include "ops/attention.h"

#include <cmath>

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/arrays.h"
#include "ops/extent.h"
#include "ops/geometry.h"
#include "ops/indexing.h"
#include "ops/linear_algebra.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"

// attention takes (query, key, value, [mask], [key_length]); attention_gradient takes (query, key,
// value, upstream, [mask], [key_length]) and gives the gradients of the first three. Kernels run
// both. Their decompositions materialize the score matrix, and are used for higher derivatives.

namespace gradgraph {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

bool has_mask(const Node& node, std::size_t mask_input) {
  return node.inputs.size() > mask_input + (has_key_length(node) ? 1 : 0);
}

void require_key_length(const Node& node, const Dim& batch) {
  const Shape& shape = node.inputs.back().shape();
  if (shape.has_rank() && shape.rank() > 1)
    fail(ErrorCode::shape_mismatch, "key_length must be a scalar or a list, not ", shape);
  require_broadcast(shape, {batch});
}

Shape infer_attention_shape(const Node& node, std::size_t mask_input) {
  const DType dtype = common_dtype(node, Accepts::floats, 0, mask_input);
  const std::vector<Dim> query = require_dims(node, 0, 4, "the query");
  const std::vector<Dim> key = require_dims(node, 1, 4, "the key");
  const std::vector<Dim> value = require_dims(node, 2, 4, "the value");
  const Dim batch = merge(query[0], merge(key[0], value[0], "the batch sizes"), "the batch sizes");
  const Dim key_heads = merge(key[1], value[1], "the heads of the key and the value");
  const Dim keys = merge(key[2], value[2], "the lengths of the key and the value");
  merge(query[3], key[3], "the depths of the query and the key");
  if (query[1].is_known() && key_heads.is_known() && query[1] != key_heads &&
      (key_heads == 0 || query[1].size() % key_heads.size() != 0)) {
    fail(ErrorCode::shape_mismatch, "the query's ", query[1],
         " heads must be a multiple of the key's ", key_heads);
  }
  if (has_key_length(node)) {
    require_key_length(node, batch);
  } else if (node.inputs.size() > mask_input + 1) {
    fail(ErrorCode::dtype_mismatch, "key_length must be an integer, not ", node.inputs.back());
  }
  if (has_mask(node, mask_input)) {
    if (node.dtype(mask_input) != DType::boolean && node.dtype(mask_input) != dtype) {
      fail(ErrorCode::dtype_mismatch, "the mask must be bool or ", dtype);
    }
    require_broadcast(node.shape(mask_input), {batch, query[1], query[2], keys});
  }
  return {batch, query[1], query[2], value[3]};
}

/// The sizes [batch, key heads, query heads per key head, time, depth] for x, whose heads are the
/// query's.
Variable get_grouped_sizes(const Variable& x, const Variable& key) {
  const Variable key_heads = get_axis_size(key, 1);
  return concat({get_axis_size(x, 0), key_heads, get_axis_size(x, 1) / maximum(key_heads, 1),
                 get_axis_size(x, 2), get_axis_size(x, 3)});
}

/// The intermediate values of attention, with keys and values repeated to the query's heads.
struct AttentionTerms {
  AttentionTerms(const Node& node, std::size_t mask_input)
      : query(node.inputs[0]),
        key(repeat_heads(node.inputs[1])),
        value(repeat_heads(node.inputs[2])) {
    const auto given_scale = node.attribute<double>("scale");
    scale = node.attribute<bool>("default_scale")
                ? rsqrt(cast(maximum(get_axis_size(query, 3), 1), query.dtype()))
                : make_scalar_like(query, given_scale);
    Variable scores = matmul(query, matrix_transpose(key)) * scale;
    if (has_mask(node, mask_input)) {
      const Variable& mask = node.inputs[mask_input];
      scores = mask.dtype() == DType::boolean
                   ? where(mask, scores, minus_infinity)
                   : where(mask == minus_infinity, minus_infinity, scores + mask);
    }
    if (const Variable is_visible = make_visibility(node); is_visible.defined())
      scores = where(is_visible, scores, minus_infinity);
    const Variable is_fully_masked = all(scores == minus_infinity, -1, {.keep_dims = true});
    weights = where(is_fully_masked, 0, softmax(where(is_fully_masked, 0, scores)));
  }

  /// Which keys `causal` and `key_length` let each query attend to. Undefined without either.
  Variable make_visibility(const Node& node) const {
    const bool is_causal = node.attribute<bool>("causal");
    if (!is_causal && !has_key_length(node)) return {};
    const auto make_indices = [](const Variable& x) { return make("iota", {get_axis_size(x, 2)}); };
    if (!has_key_length(node)) return make_indices(key) <= expand_dims(make_indices(query), 1);
    const Variable length = reshape(as_indices(node.inputs.back()), {-1, 1, 1, 1});
    if (!is_causal) return make_indices(key) < length;
    return make_indices(key) <=
           expand_dims(make_indices(query) - get_axis_size(query, 2), 1) + length;
  }

  Variable repeat_heads(const Variable& x) const {
    const Variable sizes = concat(
        {get_axis_size(x, 0), get_axis_size(query, 1), get_axis_size(x, 2), get_axis_size(x, 3)});
    const Variable groups = slice(get_grouped_sizes(query, x), {.stop = 3});
    return reshape(broadcast_to(expand_dims(x, 2), concat({groups, slice(sizes, {.start = 2})})),
                   sizes);
  }

  Variable query;
  Variable key;
  Variable value;
  Variable scale;
  Variable weights;
};

Variables decompose_attention(const Node& node) {
  const AttentionTerms terms(node, 3);
  return {matmul(terms.weights, terms.value)};
}

Variables decompose_attention_gradient(const Node& node) {
  const AttentionTerms terms(node, 4);
  const Variable& upstream = node.inputs[3];
  const Variable weighted = terms.weights * matmul(upstream, matrix_transpose(terms.value));
  const Variable score_gradient =
      (weighted - terms.weights * sum(weighted, -1, {.keep_dims = true})) * terms.scale;
  const auto sum_over_groups = [&](const Variable& x) {
    return sum(reshape(x, get_grouped_sizes(x, node.inputs[1])), 2);
  };
  return {matmul(score_gradient, terms.key),
          sum_over_groups(matmul(matrix_transpose(score_gradient), terms.query)),
          sum_over_groups(matmul(matrix_transpose(terms.weights), upstream))};
}

Variables attention_gradients(const DiffContext& context) {
  if (has_mask(context, 3) && context.wanted[3])
    return differentiate_through(context, decompose_attention);
  Variables inputs = context.inputs;
  inputs.insert(inputs.begin() + 3, context.upstream());
  return call_op("attention_gradient", inputs, context.named_attributes());
}

std::vector<NamedAttribute> attention_attributes(const AttentionOptions& options) {
  return {{"causal", options.causal},
          {"default_scale", !options.scale},
          {"scale", options.scale.value_or(1)}};
}

}  // namespace

bool has_key_length(const Node& node) { return is_integer(node.inputs.back().dtype()); }

double get_attention_scale(const Node& node) {
  if (!node.attribute<bool>("default_scale")) return node.attribute<double>("scale");
  return 1 / std::sqrt(std::max(1.0, static_cast<double>(node.shape(0)[3].size())));
}

void register_attention_ops(OpRegistry& registry) {
  registry.add({
      .name = "attention",
      .min_inputs = 3,
      .max_inputs = 5,
      .attributes = attention_attributes({}),
      .costly = true,
      .infer =
          [](const Node& node) {
            return TensorTypes{{node.dtype(0), infer_attention_shape(node, 3)}};
          },
      .do_diff = attention_gradients,
      .decompose = decompose_attention,
  });
  registry.add({
      .name = "attention_gradient",
      .min_inputs = 4,
      .max_inputs = 6,
      .attributes = attention_attributes({}),
      .infer =
          [](const Node& node) {
            require_shape(node, 3, infer_attention_shape(node, 4), "the output's gradient");
            return TensorTypes{node.inputs[0].type(), node.inputs[1].type(), node.inputs[2].type()};
          },
      .decompose = decompose_attention_gradient,
      .outputs = 3,
  });
}

Variable attention(const Input& query, const Input& key, const Input& value,
                   const AttentionOptions& options) {
  Variables inputs{query, key, value};
  // The node distinguishes its optional inputs by their dtypes.
  if (options.mask.defined()) {
    if (is_integer(options.mask.dtype()))
      fail(ErrorCode::dtype_mismatch, "attention: the mask must be bool or ", query.dtype());
    inputs.push_back(options.mask);
  }
  if (options.key_length.defined()) {
    if (!is_integer(options.key_length.dtype()))
      fail(ErrorCode::dtype_mismatch, "attention: key_length must be an integer, not ",
           options.key_length);
    inputs.push_back(options.key_length);
  }
  return make("attention", inputs, attention_attributes(options));
}

Variable projected_attention(const Input& query, const Input& key, const Input& value,
                             const Projections& weights, std::int64_t heads,
                             const AttentionOptions& options) {
  const auto project_heads = [&](const Variable& x, const Variable& projection) {
    return swap_axes(reshaped(matmul(x, projection),
                              {extent(x, 0), extent(x, 1), heads, extent(projection, 1) / heads}),
                     1, 2);
  };
  const Variable attended =
      attention(project_heads(query, weights.query), project_heads(key, weights.key),
                project_heads(value, weights.value), options);
  return matmul(reshaped(swap_axes(attended, 1, 2),
                         {extent(query, 0), extent(query, 1), extent(weights.value, 1)}),
                weights.output);
}

Variable rotary_embedding(const Input& x, const RotaryOptions& options) {
  if (extent(x, -1).known().value_or(0) % 2 != 0)
    fail(ErrorCode::shape_mismatch, "rotary_embedding: the last axis of ", x, " must be even");
  // Large positions need f64 for their angles.
  const Extent half = extent(x, -1) / 2;
  const Variable frequencies =
      options.frequencies.defined()
          ? reshaped(cast(options.frequencies, DType::f64), {half})
          : pow(options.base, -cast(iota(x, half), DType::f64) / half.scalar(x, DType::f64));
  const Variable token_positions =
      options.positions.defined() ? options.positions : iota(x, extent(x, -2));
  const Variable angles = expand_dims(cast(token_positions, DType::f64), -1) * frequencies;
  const Variable cosine = cast(cos(angles), x.dtype());
  const Variable sine = cast(sin(angles), x.dtype());
  const int pair_axis = options.interleaved ? -1 : -2;
  const Extents pairs = options.interleaved ? Extents{half, 2} : Extents{2, half};
  const Variables halves =
      unstack(reshaped(x, concat_extents(extents(x, 0, x.shape().rank() - 1), pairs)), pair_axis);
  return reshape(
      stack({halves[0] * cosine - halves[1] * sine, halves[0] * sine + halves[1] * cosine},
            pair_axis),
      shape_of(x));
}

}  // namespace gradgraph
