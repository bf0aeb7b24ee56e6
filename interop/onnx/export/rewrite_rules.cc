// Export rules that express an op that ONNX lacks in terms of our other ops.

#include <numbers>

#include "interop/importer.h"
#include "interop/onnx/export/rules.h"
#include "ops/extent.h"
#include "ops/fft_extents.h"
#include "ops/ops.h"

namespace gradgraph::interop {
namespace {

void add_elementwise(RewriteRules& table) {
  const auto add_unary = [&](const char* op, Variable (*function)(const Variable&)) {
    table[op] = [function](const Node& node) { return function(node.inputs[0]); };
  };
  const auto add_binary = [&](const char* op,
                              Variable (*function)(const Variable&, const Variable&)) {
    table[op] = [function](const Node& node) { return function(node.inputs[0], node.inputs[1]); };
  };
  add_unary("expm1", [](const Variable& x) { return tanh(0.5 * x) * (exp(x) + 1); });
  add_unary("log1p", [](const Variable& x) {
    return where(1 + x == 1, x, log(1 + x) * where(x > 1, 1, x / (1 + x - 1)));
  });
  add_unary("erfc", [](const Variable& x) { return 1 - erf(x); });
  add_unary("gelu_derivative", [](const Variable& x) {
    return normal_cdf(x) + multiply_or_zero(exp(-0.5 * square(x)), x) *
                               (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  });
  // ONNX Runtime has a sine in f64, but no cosine.
  table["cos"] = [](const Node& node) {
    return node.dtype(0) == DType::f64 ? Variables{1 - 2 * square(sin(0.5 * node.inputs[0]))}
                                       : Variables();
  };
  // Any stride up to `distance` is correct, and half of it is nearly optimal.
  add_binary("checkpoint_stride", [](const Variable& distance, const Variable& free_slots) {
    return where(free_slots <= 1, distance, maximum((distance + 1) / 2, 1));
  });
  add_binary("not_equal", [](const Variable& a, const Variable& b) { return logical_not(a == b); });
  add_binary("multiply_or_zero",
             [](const Variable& a, const Variable& b) { return where(a == 0, 0, a * b); });
  add_binary("relu_gradient",
             [](const Variable& gradient, const Variable& y) { return where(y > 0, gradient, 0); });
  add_binary("if_training", [](const Variable& training, const Variable& inference) {
    return broadcast_like(inference, training == inference);
  });
  add_binary("atan2", [](const Variable& y, const Variable& x) {
    const Variable signed_pi = where(y < 0, -1, ones_like(y)) * std::numbers::pi;
    return where(x == 0, 0.5 * std::numbers::pi * sign(y),
                 atan(y / x) + where(x < 0, signed_pi, 0));
  });
}

/// The axes are constant if the static shapes determine them, and otherwise computed at run time.
Variable rewrite_sum_to(const Node& node) {
  const Variable& x = node.inputs[0];
  const Shape& target = node.outputs[0].shape();
  const int extra_rank = x.shape().rank() - target.rank();
  Integers axes = axis_range(0, extra_rank);
  bool is_static = true;
  for (int axis = 0; axis < target.rank(); ++axis) {
    if (target[axis] == 1) axes.push_back(axis + extra_rank);
    is_static &=
        target[axis].is_known() || always_equal({target[axis]}, {x.shape()[axis + extra_rank]});
  }
  const Variable sizes = reshape(as_indices(node.inputs[1]), {-1});
  const Axes reduced_axes =
      is_static ? Axes(axes)
                : Axes(flat_nonzero(
                      concat({make_list_constant(x, Integers(extra_rank, 1)), sizes}) == 1));
  return reshape(sum(x, reduced_axes, {true}), sizes);
}

Variable rewrite_slice_gradient(const Node& node) {
  const Variable count = prod(as_indices(node.inputs[1]));
  Variables slice_inputs = node.inputs;
  slice_inputs.erase(slice_inputs.begin());
  slice_inputs[0] = reshape(make("iota", {count}), node.inputs[1]);
  return reshape(
      scatter_add(broadcast_to(make_scalar_like(node.inputs[0], 0), expand_dims(count, 0)),
                  make("slice", slice_inputs), node.inputs[0]),
      node.inputs[1]);
}

/// cumprod and linear_recurrence.
Variable rewrite_recurrence(const Node& node) {
  const auto axis = node.attribute<std::int64_t>("axis");
  const bool is_product = node.inputs.size() == 1;
  Variables sequences;
  for (const Variable& input : node.inputs) sequences.push_back(move_axis(input, axis, 0));
  const auto step = [&](const Variables& total, const Variables& x) {
    const Variable next = is_product ? total[0] * x[0] : multiply_or_zero(total[0], x[0]) + x[1];
    return ScanResult{{next}, {is_product && node.attribute<bool>("exclusive") ? total[0] : next}};
  };
  const Variable start = make_filled(sequences[0], extents(sequences[0], 1), is_product ? 1 : 0);
  return move_axis(
      scan(step, {start}, sequences, {.reverse = node.attribute<bool>("reverse")}).outputs[0], 0,
      axis);
}

void add_arrays(RewriteRules& table) {
  table["sum_to"] = rewrite_sum_to;
  table["slice_gradient"] = rewrite_slice_gradient;
  table["cumprod"] = table["linear_recurrence"] = rewrite_recurrence;
  table["reduced_count"] = [](const Node& node) {
    return cast(
        prod(node.inputs.size() > 1 ? gather(node.inputs[0], node.inputs[1]) : node.inputs[0]),
        node.outputs[0].dtype());
  };
  table["one_hot"] = [](const Node& node) {
    return cast(expand_dims(as_indices(node.inputs[0]), -1) == make("iota", {node.inputs[1]}),
                node.outputs[0].dtype());
  };
  table["wrap_indices"] = [](const Node& node) {
    const Variable indices = as_indices(node.inputs[0]);
    return where(indices < 0, indices + reshape(as_indices(node.inputs[1]), Shape{}), indices);
  };
  table["search_sorted"] = [](const Node& node) {
    const Variable values = expand_dims(node.inputs[1], -1);
    return count_nonzero(
        node.attribute<bool>("right") ? node.inputs[0] <= values : node.inputs[0] < values, -1);
  };
}

/// ONNX normalizes its inverse transform, so these use only the forward one.
void add_fourier_transforms(RewriteRules& table) {
  // Swapping the two parts before and after a transform reverses its direction.
  table["fft"] = [](const Node& node) {
    return node.attribute<bool>("inverse")
               ? Variables{flip(make("fft", {flip(node.inputs[0], {-1})}), {-1})}
               : Variables();
  };
  table["rfft_gradient"] = [](const Node& node) {
    const Extent length = to_extents(node.inputs[1])[0];
    return real_part(make("fft", {resize_axis(complex_conjugate(node.inputs[0]), -2, length)}));
  };
}

}  // namespace

const RewriteRules& get_rewrite_rules() {
  static const RewriteRules* const rules = [] {
    auto* table = new RewriteRules;
    add_elementwise(*table);
    add_arrays(*table);
    add_fourier_transforms(*table);
    add_window_rewrite_rules(*table);
    return table;
  }();
  return *rules;
}

}  // namespace gradgraph::interop
