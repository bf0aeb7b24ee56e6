#include "ops/reduction.h"

#include "ops/arithmetic.h"
#include "ops/geometry.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/square_scaling.h"

namespace gradgraph {
namespace {

constexpr ReduceOptions keep_reduced_axes{.keep_dims = true};

Axes get_axes(const Node& node) { return node.inputs.size() > 1 ? Axes(node.inputs[1]) : Axes(); }
ReduceOptions get_options(const Node& node) {
  return {.keep_dims = node.attribute<bool>("keep_dims")};
}

Shape infer_reduced_shape(const Node& node) {
  const bool keep_dims = get_options(node).keep_dims;
  if (node.inputs.size() == 1 && !keep_dims) return {};
  if (!node.shape(0).has_rank()) return Shape::unknown();
  const int rank = node.shape(0).rank();
  if (node.inputs.size() > 1 && !node.integers(1))
    return keep_dims ? std::vector<Dim>(rank) : infer_rank_after_axes(node, -1);
  const std::vector<bool> reduced = get_reduced_axes(node, rank);
  std::vector<Dim> dims;
  for (int axis = 0; axis < rank; ++axis) {
    if (!reduced[axis] || keep_dims) dims.push_back(reduced[axis] ? Dim(1) : node.shape(0)[axis]);
  }
  return dims;
}

/// A value of the result's shape, made to broadcast against the input.
Variable restore_reduced_axes(const Node& node, const Variable& value) {
  return get_options(node).keep_dims || node.inputs.size() == 1
             ? value
             : expand_dims(value, node.inputs[1]);
}

/// `gradient` is given the upstream gradient with the reduced axes kept.
DifferentialFunction make_reduction_op(std::string name, Accepts accepts,
                                       Variable (*gradient)(const Node&, const Variable& upstream),
                                       std::function<Variables(const Node&)> decompose = {}) {
  return {
      .name = std::move(name),
      .max_inputs = 2,
      .first_static_input = 1,
      .attributes = {{"keep_dims", false}},
      .infer =
          [=](const Node& node) {
            return TensorTypes{{common_dtype(node, accepts, 0, 1), infer_reduced_shape(node)}};
          },
      .do_diff =
          [=](const DiffContext& context) {
            return Variables{gradient(context, restore_reduced_axes(context, context.upstream()))};
          },
      .decompose = std::move(decompose),
      .type = OpType::accumulation,
  };
}

Variable sum_gradient(const Node& node, const Variable& upstream) {
  return broadcast_like(upstream, node.inputs[0]);
}

Variable divide_by(const Variable& total, const Variable& count) {
  return cast(cast(total, count.dtype()) / count, total.dtype());
}

Variable mean_gradient(const Node& node, const Variable& upstream) {
  return sum_gradient(node, divide_by(upstream, reduced_count(node.inputs[0], get_axes(node))));
}

Variable extremum_gradient(const Node& node, const Variable& upstream) {
  const Variable is_extremum = node.inputs[0] == restore_reduced_axes(node, node.outputs[0]);
  return where(
      is_extremum,
      upstream / sum(cast(is_extremum, upstream.dtype()), get_axes(node), keep_reduced_axes), 0);
}

Variable prod_gradient(const Node& node, const Variable& upstream) {
  return multiply_or_zero(
      upstream, multiply_others(
                    node.inputs[0],
                    [&](const Variable& x) { return sum(x, get_axes(node), keep_reduced_axes); },
                    [&](const Variable& x) { return prod(x, get_axes(node), keep_reduced_axes); }));
}

/// The maximum, or 0 where subtracting it would turn infinities into NaN.
Variable compute_finite_shift(const Node& node) {
  const Variable largest = max(stop_gradient(node.inputs[0]), get_axes(node), keep_reduced_axes);
  return where(is_finite(largest), largest, 0);
}

Variable logsumexp_gradient(const Node& node, const Variable& upstream) {
  const Variable exponentials = exp(node.inputs[0] - compute_finite_shift(node));
  return multiply_or_zero(
      multiply_or_zero(upstream, reciprocal(sum(exponentials, get_axes(node), keep_reduced_axes))),
      exponentials);
}

Variables decompose_logsumexp(const Node& node) {
  const Variable shift = compute_finite_shift(node);
  return {reshape(log(sum(exp(node.inputs[0] - shift), get_axes(node), keep_reduced_axes)) + shift,
                  infer_reduced_shape(node))};
}

DifferentialFunction make_index_reduction_op(std::string name) {
  return {
      .name = std::move(name),
      .min_inputs = 2,
      .first_static_input = 1,
      .attributes = {{"keep_dims", false}},
      .infer =
          [](const Node& node) {
            if (const std::optional<Integers> axes = node.integers(1)) {
              if (axes->size() != 1) fail(ErrorCode::invalid_argument, "it takes one axis");
              if (node.shape(0).has_rank() && node.shape(0)[axes->front()] == 0)
                fail(ErrorCode::shape_mismatch, "the axis is empty");
            }
            return TensorTypes{{DType::i64, infer_reduced_shape(node)}};
          },
      .type = OpType::index_accumulation,
  };
}

Variable reduce(std::string_view name, const Variable& x, const Axes& axes, ReduceOptions options) {
  return make(name, axes.after(x), {{"keep_dims", options.keep_dims}});
}

Variable average_squares(const Variable& x, const Axes& axes, VarianceOptions options) {
  const Variable count = maximum(reduced_count(x, axes) - options.correction, 0);
  return cast(sum(cast(square(x), count.dtype()), axes, {.keep_dims = options.keep_dims}) / count,
              x.dtype());
}

Variable sqrt_with_zero_subgradient(const Variable& x) { return where(x == 0, 0, sqrt(x)); }

}  // namespace

std::vector<bool> get_reduced_axes(const Node& node, int rank) {
  return node.inputs.size() > 1 ? get_axis_mask(get_static_integers(node, 1), rank)
                                : std::vector<bool>(rank, true);
}

void register_reduction_ops(OpRegistry& registry) {
  registry.add(make_reduction_op("sum", Accepts::numbers, sum_gradient));
  registry.add(make_reduction_op("prod", Accepts::numbers, prod_gradient));
  registry.add(make_reduction_op("max", Accepts::anything, extremum_gradient));
  registry.add(make_reduction_op("min", Accepts::anything, extremum_gradient));
  registry.add(make_reduction_op("mean", Accepts::floats, mean_gradient, [](const Node& node) {
    const Variable& x = node.inputs[0];
    const Variable count = reduced_count(x, get_axes(node));
    return Variables{
        cast(sum(cast(x, count.dtype()), get_axes(node), get_options(node)) / count, x.dtype())};
  }));
  registry.add(
      make_reduction_op("logsumexp", Accepts::floats, logsumexp_gradient, decompose_logsumexp));
  registry.add(make_index_reduction_op("argmax"));
  registry.add(make_index_reduction_op("argmin"));

  registry.add({
      .name = "reduced_count",  // (shape, [axes])
      .max_inputs = 2,
      .first_static_input = 0,
      .attributes = {{"dtype", DType::f32}},
      .infer = [](const Node& node) { return TensorTypes{{node.attribute<DType>("dtype"), {}}}; },
      .decompose =
          [](const Node& node) {
            const Integers sizes = get_static_integers(node, 0);
            const std::vector<bool> reduced =
                get_reduced_axes(node, static_cast<int>(sizes.size()));
            double count = 1;
            for (std::size_t axis = 0; axis < sizes.size(); ++axis)
              count *= reduced[axis] ? static_cast<double>(sizes[axis]) : 1;
            return Variables{node.inputs[0].graph().constant(
                Tensor::full({}, count, node.attribute<DType>("dtype")))};
          },
  });
}

Variable sum(const Input& x, const Axes& axes, ReduceOptions options) {
  return reduce("sum", x, axes, options);
}
Variable prod(const Input& x, const Axes& axes, ReduceOptions options) {
  return reduce("prod", x, axes, options);
}
Variable max(const Input& x, const Axes& axes, ReduceOptions options) {
  return reduce("max", x, axes, options);
}
Variable min(const Input& x, const Axes& axes, ReduceOptions options) {
  return reduce("min", x, axes, options);
}
Variable mean(const Input& x, const Axes& axes, ReduceOptions options) {
  return reduce("mean", x, axes, options);
}
Variable logsumexp(const Input& x, const Axes& axes, ReduceOptions options) {
  return reduce("logsumexp", x, axes, options);
}
Variable argmax(const Input& x, std::int64_t axis, ReduceOptions options) {
  return reduce("argmax", x, axis, options);
}
Variable argmin(const Input& x, std::int64_t axis, ReduceOptions options) {
  return reduce("argmin", x, axis, options);
}
Variable any(const Input& x, const Axes& axes, ReduceOptions options) {
  return max(cast(x, DType::boolean), axes, options);
}
Variable all(const Input& x, const Axes& axes, ReduceOptions options) {
  return min(cast(x, DType::boolean), axes, options);
}

Variable variance(const Input& x, const Axes& axes, VarianceOptions options) {
  const ScaledForSquares deviations(x - mean(x, axes, keep_reduced_axes), axes);
  return deviations.unscale(deviations.unscale(average_squares(deviations.values, axes, options)));
}

Variable standard_deviation(const Input& x, const Axes& axes, VarianceOptions options) {
  const ScaledForSquares deviations(x - mean(x, axes, keep_reduced_axes), axes);
  return deviations.unscale(
      sqrt_with_zero_subgradient(average_squares(deviations.values, axes, options)));
}

Variable norm(const Input& x, const Axes& axes, ReduceOptions options) {
  const ScaledForSquares scaled(x, axes);
  return scaled.unscale(sqrt_with_zero_subgradient(sum(square(scaled.values), axes, options)));
}

Variable reduced_count(const Input& x, const Axes& axes) {
  return make("reduced_count", axes.after(shape_of(x)),
              {{"dtype", is_narrow_float(x.dtype()) ? DType::f32 : x.dtype()}});
}

}  // namespace gradgraph
