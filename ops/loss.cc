#include "ops/loss.h"

#include <cmath>

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/special.h"

namespace gradgraph {
namespace {

/// `is_counted`, if defined, is false for the examples whose label is `ignore_index`.
Variable reduce(const Variable& unweighted, const LossOptions& options,
                const Variable& is_counted = {}) {
  Variable weights =
      options.weights.defined() ? broadcast_like(options.weights, unweighted) : Variable();
  if (is_counted.defined())
    weights =
        weights.defined() ? where(is_counted, weights, 0) : cast(is_counted, unweighted.dtype());
  const bool has_weights = weights.defined();
  Variable losses = has_weights ? multiply_or_zero(weights, unweighted) : unweighted;
  if (options.reduction == Reduction::none) return losses;
  if (options.reduction == Reduction::sum) return sum(losses);
  if (!has_weights || (options.reduction == Reduction::mean && !is_counted.defined()))
    return mean(losses);
  const Variable total =
      sum(options.reduction == Reduction::weighted_mean
              ? weights
              : cast(options.reduction == Reduction::mean ? is_counted : weights != 0,
                     weights.dtype()));
  return where(total == 0, 0, sum(losses) / total);
}

double get_label_smoothing(const LossOptions& options) {
  require_fraction("label smoothing", options.label_smoothing);
  return options.label_smoothing;
}

/// For a loss that takes neither label smoothing nor `ignore_index`.
Variable reduce_unsmoothed(const Variable& losses, const LossOptions& options) {
  if (options.label_smoothing != 0 || options.ignore_index) {
    fail(ErrorCode::invalid_argument,
         "only the softmax and sigmoid cross-entropies take label smoothing and ignore_index");
  }
  return reduce(losses, options);
}

/// Labels in which those that do not contribute to the loss are replaced by the valid label 0.
struct MaskedLabels {
  MaskedLabels(const Variable& given, const LossOptions& options) : labels(given) {
    if (!options.ignore_index) return;
    // In a dtype that holds `ignore_index`, which a u8 may not.
    is_counted = cast(given, is_floating(given.dtype()) ? given.dtype() : DType::i64) !=
                 *options.ignore_index;
    labels = where(is_counted, given, 0);
  }

  Variable labels;
  /// Undefined without `ignore_index`.
  Variable is_counted;
};

/// The targets, which must have the predictions' type.
Variable check_same_shape(const Variable& predictions, const Variable& targets) {
  return make("same_shape", {predictions, targets});
}

TensorTypes infer_pointwise_loss(const Node& node) {
  require_shape(node, 1, node.shape(0), "the second input");
  return {{common_dtype(node, Accepts::floats), node.shape(0)}};
}

TensorTypes infer_softmax_loss(const Node& node) {
  const bool has_indices = is_integer(node.dtype(1));
  const DType dtype = common_dtype(node, Accepts::floats, 0, has_indices ? 1 : 2);
  if (!node.shape(0).has_rank()) return {{dtype, Shape::unknown()}};
  std::vector<Dim> examples = node.shape(0).dims();
  if (examples.empty()) fail(ErrorCode::shape_mismatch, "the logits need an axis of classes");
  examples.pop_back();
  require_shape(node, 1, has_indices ? examples : node.shape(0),
                has_indices ? "integer labels" : "floating-point labels");
  return {{dtype, examples}};
}

Variable get_label_probabilities(const Node& node) {
  if (!is_integer(node.dtype(1))) return node.inputs[1];
  return make("one_hot", {node.inputs[1], get_axis_size(node.inputs[0], -1)},
              {{"dtype", node.dtype(0)}});
}

Variable softmax_loss_gradient(const DiffContext& context, std::size_t input) {
  const Variable& logits = context.inputs[0];
  const Variable upstream = expand_dims(context.upstream(), -1);
  if (input == 1) return -multiply_or_zero(upstream, log_softmax(logits));
  const Variable labels = get_label_probabilities(context);
  Variable predicted = softmax(logits);
  if (!is_integer(context.dtype(1))) predicted *= sum(labels, -1, {.keep_dims = true});
  return multiply_or_zero(upstream, predicted - labels);
}

}  // namespace

void register_loss_ops(OpRegistry& registry) {
  registry.add({
      .name = "softmax_cross_entropy",
      .min_inputs = 2,
      .infer = infer_softmax_loss,
      .do_diff = each_input(softmax_loss_gradient),
      .decompose =
          [](const Node& node) {
            return Variables{0 - sum(multiply_or_zero(get_label_probabilities(node),
                                                      log_softmax(node.inputs[0])),
                                     -1)};
          },
      .type = OpType::loss,
  });
  registry.add({
      .name = "sigmoid_cross_entropy",
      .min_inputs = 2,
      .infer = infer_pointwise_loss,
      .do_diff = each_input([](const DiffContext& context, std::size_t input) {
        const Variable& logits = context.inputs[0];
        return multiply_or_zero(context.upstream(),
                                input == 0 ? sigmoid(logits) - context.inputs[1] : -logits);
      }),
      .decompose =
          [](const Node& node) {
            const Variable& logits = node.inputs[0];
            const Variable& labels = node.inputs[1];
            const Variable linear_terms = multiply_or_zero(1 - labels, relu(logits)) +
                                          multiply_or_zero(labels, relu(-logits));
            return Variables{linear_terms + log1p(exp(-abs(logits)))};
          },
      .type = OpType::loss,
  });
  registry.add({
      .name = "same_shape",  // (predictions, targets): the targets.
      .min_inputs = 2,
      .infer = infer_pointwise_loss,
      .do_diff = [](const DiffContext& context) { return Variables{{}, context.upstream()}; },
      .decompose = [](const Node& node) { return Variables{node.inputs[1]}; },
      .type = OpType::loss,
  });
  registry.add({
      .name = "squared_error",
      .min_inputs = 2,
      .infer = infer_pointwise_loss,
      .decompose =
          [](const Node& node) { return Variables{square(node.inputs[0] - node.inputs[1])}; },
      .type = OpType::loss,
  });
}

Variable softmax_cross_entropy(const Input& logits, const Input& labels,
                               const LossOptions& options) {
  const double smoothing = get_label_smoothing(options);
  const bool has_indices = is_integer(labels.dtype());
  if (options.ignore_index && !has_indices)
    fail(ErrorCode::dtype_mismatch,
         "softmax_cross_entropy: ignore_index needs integer labels, not ", labels);
  MaskedLabels masked(labels, options);
  if (has_indices && options.weights.defined()) {
    const Variable is_unweighted = broadcast_like(options.weights == 0, labels);
    masked.labels = where(is_unweighted, maximum(masked.labels, 0), masked.labels);
  }
  const Variable losses = make("softmax_cross_entropy", {logits, masked.labels});
  return reduce(smoothing == 0
                    ? losses
                    : (1 - smoothing) * losses - smoothing * mean(log_softmax(logits), -1),
                options, masked.is_counted);
}

Variable sigmoid_cross_entropy(const Input& logits, const Input& labels,
                               const LossOptions& options) {
  const double smoothing = get_label_smoothing(options);
  const MaskedLabels masked(labels, options);
  const Variable smoothed =
      smoothing == 0 ? masked.labels : masked.labels * (1 - smoothing) + smoothing / 2;
  return reduce(make("sigmoid_cross_entropy", {logits, smoothed}), options, masked.is_counted);
}

Variable mean_squared_error(const Input& predictions, const Input& targets,
                            const LossOptions& options) {
  return reduce_unsmoothed(make("squared_error", {predictions, targets}), options);
}

Variable mean_absolute_error(const Input& predictions, const Input& targets,
                             const LossOptions& options) {
  return reduce_unsmoothed(abs(predictions - check_same_shape(predictions, targets)), options);
}

Variable huber_loss(const Input& predictions, const Input& targets, double delta,
                    const LossOptions& options) {
  if (std::isnan(delta) || delta <= 0)
    fail(ErrorCode::invalid_argument, "huber_loss: delta must be above 0, not ", delta);
  const Variable error = predictions - check_same_shape(predictions, targets);
  const Variable bounded = clip(error, -delta, delta);
  return reduce_unsmoothed(bounded * (error - 0.5 * bounded), options);
}

Variable hinge_loss(const Input& scores, const Input& labels, const LossOptions& options) {
  return reduce_unsmoothed(relu(1 - scores * (2 * check_same_shape(scores, labels) - 1)), options);
}

Variable log_loss(const Input& probabilities, const Input& labels, double epsilon,
                  const LossOptions& options) {
  const Variable positive_terms =
      multiply_or_zero(check_same_shape(probabilities, labels), log(probabilities + epsilon));
  return reduce_unsmoothed(
      0 - positive_terms - multiply_or_zero(1 - labels, log(1 - probabilities + epsilon)), options);
}

Variable weighted_cross_entropy(const Input& logits, const Input& labels,
                                const Operand& positive_weight, const LossOptions& options) {
  const Variable positive =
      multiply_or_zero(check_same_shape(logits, labels) * positive_weight, softplus(-logits));
  return reduce_unsmoothed(positive + multiply_or_zero(1 - labels, softplus(logits)), options);
}

Variable poisson_loss(const Input& log_rates, const Input& counts, PoissonTerms terms,
                      const LossOptions& options) {
  const Variable losses =
      exp(log_rates) - multiply_or_zero(check_same_shape(log_rates, counts), log_rates);
  return reduce_unsmoothed(terms == PoissonTerms::full ? losses + lgamma(counts + 1) : losses,
                           options);
}

Variable cosine_distance_loss(const Input& predictions, const Input& targets, std::int64_t axis,
                              const LossOptions& options) {
  return reduce_unsmoothed(1 - sum(predictions * check_same_shape(predictions, targets), axis),
                           options);
}

Variable mean_pairwise_squared_error(const Input& predictions, const Input& targets,
                                     const LossOptions& options) {
  return reduce_unsmoothed(
      2 * variance(flatten(predictions - check_same_shape(predictions, targets)), 1,
                   {.correction = 1}),
      options);
}

Variable l2_loss(const Input& x) { return 0.5 * sum(square(x)); }

}  // namespace gradgraph
