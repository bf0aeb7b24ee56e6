#include "interop/layers.h"

#include "interop/branches.h"
#include "interop/folding.h"
#include "interop/patterns.h"
#include "ops/extent.h"
#include "ops/ops.h"
#include "ops/rules.h"

namespace gradgraph::interop {
namespace {

/// Whether a cast to the float type `dtype` is known to keep the value.
bool is_representable(const Variable& x, DType dtype) {
  if (x.dtype() == dtype || (is_floating(x.dtype()) && size_of(x.dtype()) < size_of(dtype)))
    return true;
  return x.kind() == VariableKind::constant &&
         x.value().cast(dtype).to_vector<double>() == x.value().to_vector<double>();
}

}  // namespace

Variable build_batch_norm(const ForeignNode& node, const ForeignBatchNorm& norm) {
  const Variable x = node[0];
  const auto get_cast_input = [&](std::size_t input, Role role) {
    return cast(node.input(input, role), x.dtype());
  };
  const Variable scale = get_cast_input(1, Role::weight);
  const Variable offset = get_cast_input(2, Role::weight);
  BatchNormOptions options{
      .update_rate = norm.update_rate, .epsilon = norm.epsilon, .layout = norm.layout};
  if (norm.is_training && !node.follows_run_mode) return batch_norm(x, scale, offset, options);
  options.running_mean = get_cast_input(3, Role::statistic);
  options.running_variance = get_cast_input(4, Role::statistic);
  if (node.follows_run_mode) return batch_norm(x, scale, offset, options);
  const auto align_to_channels = [&](const Variable& list) {
    return align_to_axis(list, norm.layout == Layout::channels_last ? -1 : 1, x.shape().rank());
  };
  const Variable gain = scale * rsqrt(options.running_variance + norm.epsilon);
  return fuse_patterns(x * align_to_channels(gain)) +
         align_to_channels(offset - options.running_mean * gain);
}

Variable broadcast_both_ways(const Variable& x, const Variable& sizes) {
  // Only the shape of the comparison is used.
  return broadcast_like(x, x == broadcast_to(make_scalar_like(x, 0), sizes));
}

Variable build_one_hot(const Variable& indices, const Variable& depth, std::int64_t axis,
                       const Variable& on, const Variable& off) {
  const Variable expanded_indices = expand_dims(indices, axis);
  return where(expanded_indices ==
                   align_to_axis(make("iota", {depth}), axis, expanded_indices.shape().rank()),
               on, off);
}

Variable build_pow(const Variable& base, const Variable& exponent) {
  if (is_floating(base.dtype()) && is_representable(exponent, base.dtype()))
    return pow(base, fold_constant(cast(exponent, base.dtype())));
  Variable rounded = cast(pow(cast(base, DType::f64), cast(exponent, DType::f64)), base.dtype());
  if (is_floating(base.dtype()) || is_floating(exponent.dtype())) return rounded;
  constexpr int bits = 6;
  Variable exact = ones_like(base);
  Variable square = base;
  for (int bit = 0; bit < bits; ++bit, square *= square)
    exact = where(bitwise_and(exponent, 1 << bit) != 0, exact * square, exact);
  return where(shift_right(exponent, bits) == 0, exact, rounded);
}

Variable round_to_f32(const Variable& x) { return cast(cast(x, DType::f32), DType::f64); }

Variable build_float_range(const Variable& start, const Variable& step,
                           const Variable& step_count) {
  // A step of 0 fails as an integer division by zero.
  const Variable count = cast(ceil(step_count), DType::i64) / cast(step != 0, DType::i64);
  return start + cast(make("iota", {fold_constant(maximum(count, 0))}), start.dtype()) * step;
}

Variable dispatch_on_axis(const Variable& axis, int rank,
                          const std::function<Variable(std::int64_t)>& build) {
  if (axis.kind() == VariableKind::constant) return build(axis.value().item<std::int64_t>());
  const Variable wrapped_axis =
      make("wrap_indices", {reshape(axis, Shape{}), make_list_constant(axis, {rank})});
  const std::function<Variables(int)> build_from = [&](int first) {
    const auto build_first = [&] { return Variables{build(first)}; };
    return first + 1 >= rank ? build_first()
                             : build_conditional(wrapped_axis == first, build_first,
                                                 [&] { return build_from(first + 1); });
  };
  return build_from(0)[0];
}

}  // namespace gradgraph::interop
