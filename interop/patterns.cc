// The comment of each pattern reads: matched expression -> replacement.

#include "interop/patterns.h"

#include <cmath>
#include <numbers>

#include "graph/graph_data.h"
#include "ops/extent.h"
#include "ops/geometry.h"
#include "ops/ops.h"
#include "ops/rules.h"

namespace gradgraph::interop {
namespace {

using Match = std::optional<Variable>;

Variable skip_identities(Variable x) {
  for (auto node = x.producer(); node && node->function->name == "identity"; node = x.producer())
    x = node->inputs[0];
  return x;
}

bool is_same_value(const Variable& a, const Variable& b) {
  return skip_identities(a).is(skip_identities(b));
}

std::optional<Node> match_op(const Variable& x, std::string_view op) {
  std::optional<Node> node = skip_identities(x).producer();
  return node && node->function->name == op ? node : std::nullopt;
}

bool has_rank(const Variable& x, int rank) {
  return x.shape().has_rank() && x.shape().rank() == rank;
}

/// The value of a constant with one element and a rank of at most 1.
std::optional<double> get_scalar_constant(const Variable& x) {
  const Variable source = skip_identities(x);
  const bool is_number = source.kind() == VariableKind::constant && source.shape().rank() <= 1 &&
                         source.shape().element_count() == 1;
  return is_number ? std::optional(source.value().item<double>()) : std::nullopt;
}

/// Compares within the rounding error of x's dtype.
bool is_near(double value, double expected, const Variable& x) {
  return std::abs(value - expected) <= std::abs(expected) * (is_narrow_float(x.dtype()) ? 4e-3
                                                             : x.dtype() == DType::f32  ? 2e-7
                                                                                        : 1e-15);
}

/// Calls `match` with the inputs of a commutative op in both orders.
template <class Function>
Match match_commutative(const Variable& x, std::string_view op, const Function& match) {
  const std::optional<Node> node = match_op(x, op);
  if (!node) return std::nullopt;
  const Match found = match(node->inputs[0], node->inputs[1]);
  return found ? found : match(node->inputs[1], node->inputs[0]);
}

/// A value split into `base` and the product `factor` of its constant scalar multipliers and
/// divisors.
struct ScaledValue {
  explicit ScaledValue(Variable x) : base(std::move(x)) {
    for (int depth = 0; depth < 4 && extract_factor(); ++depth) {
    }
  }

  bool extract_factor() {
    if (const auto quotient = match_op(base, "divide");
        quotient && get_scalar_constant(quotient->inputs[1]).value_or(0) != 0) {
      factor /= get_scalar_constant(quotient->inputs[1]).value_or(1);
      base = quotient->inputs[0];
      return true;
    }
    const Match rest = match_commutative(
        base, "multiply", [&](const Variable& other, const Variable& number) -> Match {
          if (!get_scalar_constant(number)) return std::nullopt;
          factor *= get_scalar_constant(number).value_or(1);
          return other;
        });
    base = rest.value_or(base);
    return rest.has_value();
  }

  Variable base;
  double factor = 1;
};

/// The coefficients of a cubic, from the constant term on.
using Cubic = std::array<double, 4>;

std::optional<Cubic> multiply_cubics(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

/// y as a cubic in x, if it is one within `max_depth` ops.
std::optional<Cubic> match_cubic(const Variable& y, const Variable& x, int max_depth = 6) {
  if (is_same_value(y, x)) return Cubic{0, 1};
  if (const std::optional<double> value = get_scalar_constant(y)) return Cubic{*value};
  const std::optional<Node> node = skip_identities(y).producer();
  if (!node || max_depth == 0) return std::nullopt;
  const std::string& op = node->function->name;
  if (op == "pow") {
    const double exponent = get_scalar_constant(node->inputs[1]).value_or(0);
    if (!is_same_value(node->inputs[0], x) || (exponent != 2 && exponent != 3)) return std::nullopt;
    return exponent == 2 ? Cubic{0, 0, 1} : Cubic{0, 0, 0, 1};
  }
  if (op != "add" && op != "multiply") return std::nullopt;
  std::optional<Cubic> left = match_cubic(node->inputs[0], x, max_depth - 1);
  const std::optional<Cubic> right = match_cubic(node->inputs[1], x, max_depth - 1);
  if (!left || !right) return std::nullopt;
  if (op == "multiply") return multiply_cubics(*left, *right);
  std::ranges::transform(*left, *right, left->begin(), std::plus());
  return left;
}

/// erf(x / sqrt(2)) -> gelu(x), and tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)) -> gelu_tanh(x)
Match match_gelu_term(const Variable& term, const Variable& x) {
  if (const auto function = match_op(term, "erf")) {
    const ScaledValue argument(function->inputs[0]);
    return is_same_value(argument.base, x) && is_near(argument.factor, 1 / std::numbers::sqrt2, x)
               ? Match(gelu(x))
               : std::nullopt;
  }
  const auto function = match_op(term, "tanh");
  const std::optional<Cubic> cubic = function ? match_cubic(function->inputs[0], x) : std::nullopt;
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return cubic && (*cubic)[0] == 0 && (*cubic)[2] == 0 && is_near((*cubic)[1], slope, x) &&
                 is_near((*cubic)[3], slope * 0.044715, x)
             ? Match(gelu_tanh(x))
             : std::nullopt;
}

/// x * 0.5 * (1 + term), in any order -> the GELU that `match_gelu_term` finds
Match match_gelu(const Variable& y) {
  const ScaledValue result(y);
  return match_commutative(
      result.base, "multiply", [&](const Variable& left, const Variable& right) -> Match {
        const ScaledValue x(left);
        const ScaledValue gate(right);
        if (result.factor * x.factor * gate.factor != 0.5) return std::nullopt;
        return match_commutative(gate.base, "add", [&](const Variable& term, const Variable& one) {
          return get_scalar_constant(one) == 1 ? match_gelu_term(term, x.base) : std::nullopt;
        });
      });
}

/// The input of a mean over the last axis with keep_dims.
Match match_last_axis_mean(const Variable& mean) {
  const auto node = match_op(mean, "mean");
  if (!node || node->inputs.size() < 2 || !node->attribute<bool>("keep_dims") ||
      !node->shape(0).has_rank())
    return std::nullopt;
  const std::optional<Integers> axes = node->integers(1);
  return axes == Integers{-1} || axes == Integers{node->shape(0).rank() - 1}
             ? Match(node->inputs[0])
             : std::nullopt;
}

bool is_square_of(const Variable& y, const Variable& x) {
  if (const auto power = match_op(y, "pow"))
    return is_same_value(power->inputs[0], x) && get_scalar_constant(power->inputs[1]) == 2;
  const auto product = match_op(y, "multiply");
  return product && is_same_value(product->inputs[0], x) && is_same_value(product->inputs[1], x);
}

/// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) * scale + offset -> layer_norm
Match match_layer_norm(const Variable& y) {
  return match_commutative(y, "add", [](const Variable& scaled, const Variable& offset) {
    return match_commutative(
        scaled, "multiply", [&](const Variable& normalized, const Variable& scale) -> Match {
          const auto quotient = match_op(normalized, "divide");
          if (!quotient || !has_rank(scale, 1) || !scale.shape().is_known() ||
              scale.shape()[0] == 1 || scale.shape() != offset.shape())
            return std::nullopt;
          const auto centered = match_op(quotient->inputs[0], "subtract");
          const auto root = match_op(quotient->inputs[1], "sqrt");
          if (!centered || !root) return std::nullopt;
          return match_commutative(
              root->inputs[0], "add",
              [&](const Variable& variance, const Variable& epsilon) -> Match {
                const Match x = match_last_axis_mean(centered->inputs[1]);
                const Match squares = match_last_axis_mean(variance);
                const std::optional<double> epsilon_value = get_scalar_constant(epsilon);
                if (!x || !squares || !epsilon_value || !is_same_value(*x, centered->inputs[0]) ||
                    !is_square_of(*squares, quotient->inputs[0]) || x->shape()[-1] == 1)
                  return std::nullopt;
                return layer_norm(*x, scale, offset, {*epsilon_value});
              });
        });
  });
}

/// reshape(matrix_transpose(reshape(k))), through rank 3 -> reshape(matrix_transpose(k)), which
/// needs no copy
Variable simplify_key_transpose(const Variable& x) {
  const auto outer = match_op(x, "reshape");
  const auto swap = outer ? match_op(outer->inputs[0], "transpose") : std::nullopt;
  const auto inner = swap && swap->inputs.size() > 1 && swap->integers(1) == Integers{0, 2, 1}
                         ? match_op(swap->inputs[0], "reshape")
                         : std::nullopt;
  if (!outer || !inner || !has_rank(inner->inputs[0], 4)) return x;
  const auto get_matrix_shape = [](const Shape& shape) { return Shape{shape[-2], shape[-1]}; };
  return always_equal(get_matrix_shape(inner->shape(0)),
                      get_matrix_shape(inner->outputs[0].shape()))
             ? reshape(matrix_transpose(inner->inputs[0]), outer->inputs[1])
             : x;
}

/// softmax(c * query * key' + mask) * value, optionally with zeros for NaN weights -> attention
Match match_attention(const Variable& y) {
  const auto value_matmul = match_op(y, "matmul");
  if (!value_matmul || !is_floating(y.dtype()) || !has_rank(value_matmul->inputs[0], 4) ||
      !has_rank(value_matmul->inputs[1], 4))
    return std::nullopt;
  Variable weights = value_matmul->inputs[0];
  if (const auto guard = match_op(weights, "where");
      guard && get_scalar_constant(guard->inputs[1]) == 0) {
    const auto nan_test = match_op(guard->inputs[0], "not_equal");
    if (nan_test && is_same_value(nan_test->inputs[0], guard->inputs[2]) &&
        is_same_value(nan_test->inputs[1], guard->inputs[2]))
      weights = guard->inputs[2];
  }
  const auto normalized = match_op(weights, "softmax");
  if (!normalized ||
      (normalized->integers(1) != Integers{-1} && normalized->integers(1) != Integers{3}))
    return std::nullopt;

  // matmul broadcasts batches and heads, and attention does not.
  const auto broadcast_batch_and_heads = [&](const Variable& x) {
    const bool is_full_shape =
        always_equal({x.shape()[0], x.shape()[1]}, {y.shape()[0], y.shape()[1]});
    return is_full_shape ? x
                         : broadcast_to(x, make_size_list(
                                               x, concat_extents(extents(y, 0, 2), extents(x, 2))));
  };
  const auto match_scores = [&](const Variable& scores, const Variable& mask) -> Match {
    const ScaledValue scaled(scores);
    const auto score_matmul = match_op(scaled.base, "matmul");
    if (!score_matmul || !has_rank(score_matmul->inputs[0], 4) ||
        !has_rank(score_matmul->inputs[1], 4) ||
        (score_matmul->shape(0)[2] == 1 && y.shape()[2] != 1))
      return std::nullopt;
    const ScaledValue query(score_matmul->inputs[0]);
    const ScaledValue key(score_matmul->inputs[1]);
    return attention(broadcast_batch_and_heads(query.base),
                     broadcast_batch_and_heads(matrix_transpose(simplify_key_transpose(key.base))),
                     broadcast_batch_and_heads(value_matmul->inputs[1]),
                     {.mask = mask, .scale = scaled.factor * query.factor * key.factor});
  };
  const Variable& scores = normalized->inputs[0];
  if (const auto masked = match_op(scores, "where");
      masked && get_scalar_constant(masked->inputs[1]) == -std::numeric_limits<double>::infinity())
    return match_scores(masked->inputs[2], logical_not(masked->inputs[0]));
  return match_op(scores, "add") ? match_commutative(scores, "add", match_scores)
                                 : match_scores(scores, {});
}

/// Whether x holds one value for each channel of a convolution's result, computed from stored
/// tensors.
bool is_per_channel(const Variable& x, const Node& conv) {
  constexpr int max_visits = 32;
  const Shape& image = conv.outputs[0].shape();
  if (!image.has_rank() || !x.shape().is_known() || x.shape().rank() > image.rank()) return false;
  const int from_end = conv.attribute<bool>("channels_last") ? 1 : image.rank() - 1;
  if (x.shape().rank() < from_end || x.shape()[-from_end] != x.shape().element_count() ||
      x.shape()[-from_end] != image[-from_end])
    return false;
  Variables pending{x};
  for (int visit_count = 0; !pending.empty() && visit_count < max_visits; ++visit_count) {
    const Variable next = pending.back();
    if (next.kind() == VariableKind::placeholder) return false;
    pending.pop_back();
    if (const std::optional<Node> node = next.producer())
      pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  return pending.empty();
}

/// A convolution, and the bias after it if there is one.
struct BiasedConv {
  Node conv;
  Variable bias;
};

std::optional<BiasedConv> match_biased_conv(const Variable& x) {
  if (const auto conv = match_op(x, "conv")) return BiasedConv{*conv, {}};
  const auto sum = match_op(x, "add");
  const auto conv = sum ? match_op(sum->inputs[0], "conv") : std::nullopt;
  return sum && conv && is_per_channel(sum->inputs[1], *conv)
             ? std::optional(BiasedConv{*conv, sum->inputs[1]})
             : std::nullopt;
}

/// (conv(x, w) + b) * gain -> conv(x, w * gain) + b * gain, which folds an inference batch norm
Match match_scaled_conv(const Variable& y) {
  return match_commutative(y, "multiply", [](const Variable& image, const Variable& gain) -> Match {
    const std::optional<BiasedConv> found = match_biased_conv(image);
    if (!found || !is_per_channel(gain, found->conv)) return std::nullopt;
    const Variable& weights = found->conv.inputs[1];
    const Variable result = replay(
        found->conv, {found->conv.inputs[0],
                      weights * align_to_axis(reshape(gain, {-1}), 0, weights.shape().rank())})[0];
    return found->bias.defined() ? result + found->bias * gain : result;
  });
}

/// conv + b + shift -> conv + (b + shift)
Match match_shifted_conv(const Variable& y) {
  return match_commutative(y, "add", [](const Variable& image, const Variable& shift) -> Match {
    const std::optional<BiasedConv> found = match_biased_conv(image);
    if (!found || !found->bias.defined() || !is_per_channel(shift, found->conv))
      return std::nullopt;
    return found->conv.outputs[0] + (found->bias + shift);
  });
}

/// Sizes taken from shape_of(x) -> constants where they are known, and else one gather, which shape
/// rules can read
Match match_shape_indexing(const Variable& y) {
  const std::optional<Node> node = y.producer();
  if (!node || y.dtype() != DType::i64) return std::nullopt;
  const std::string& op = node->function->name;
  const bool is_one_element_list =
      (op == "expand_dims" || op == "reshape") && y.shape() == Shape{1};
  const auto inner = is_one_element_list ? match_op(node->inputs[0], "squeeze") : std::nullopt;
  if (inner && inner->shape(0) == Shape{1}) return inner->inputs[0];
  const auto sizes =
      op == "gather" || op == "slice" ? match_op(node->inputs[0], "shape_of") : std::nullopt;
  if (!sizes || !sizes->shape(0).has_rank() || !y.shape().is_known() || y.shape().rank() > 1)
    return std::nullopt;
  Integers axes = op == "gather" ? node->integers(1).value_or(Integers()) : Integers();
  if (op == "slice") {
    const AxisRange range = get_slice_ranges(*node, node->shape(0))[0];
    for (std::int64_t i = 0; i < range.count.size(); ++i)
      axes.push_back(range.start + i * range.step);
  }
  if (axes.empty()) return std::nullopt;
  Extents selected_extents;
  for (const std::int64_t axis : axes) selected_extents.push_back(extent(sizes->inputs[0], axis));
  if (y.shape().rank() == 0) return selected_extents[0].scalar(y);
  if (std::ranges::all_of(selected_extents,
                          [](const Extent& size) { return size.known().has_value(); }))
    return make_size_list(y, selected_extents);
  return gather(sizes->outputs[0], make_list_constant(y, axes));
}

}  // namespace

Variable fuse_patterns(const Variable& x) {
  // No pattern ends in a node with several outputs, and each inspection of one would copy all its
  // outputs.
  const int node = GraphData::get_data(x).node;
  if (node < 0 || GraphData::of(x).nodes[node].output_count > 1 || x.has_name()) return x;
  for (const auto pattern : {match_shape_indexing, match_gelu, match_layer_norm, match_attention,
                             match_scaled_conv, match_shifted_conv}) {
    if (const Match found = pattern(x)) return *found;
  }
  return x;
}

}  // namespace gradgraph::interop
