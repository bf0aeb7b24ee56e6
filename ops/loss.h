// Loss functions.
#pragma once

#include <optional>

#include "../graph/operand.h"

namespace gradgraph {

enum class Reduction : std::uint8_t {
  mean,  ///< The sum over the number of examples.
  sum,
  none,
  weighted_mean,  ///< The sum over the sum of the weights, or 0 if that is 0.
  nonzero_mean,   ///< The sum over the number of weights that are not 0, or 0 if there is none.
};

struct LossOptions {
  /// How the losses of the examples are combined.
  Reduction reduction = Reduction::mean;
  /// Multiplies the loss of each example, and broadcasts to those.
  Variable weights{};
  /// For the two cross-entropies: the fraction of each label that is spread evenly over the
  /// classes.
  double label_smoothing = 0;
  /// For the two cross-entropies: examples with this label are excluded from the sum and from the
  /// denominator of every mean. The softmax cross-entropy then needs integer labels.
  std::optional<std::int64_t> ignore_index{};
};

/// -sum(labels * log_softmax(logits)) for each example. Classes lie along the last axis of
/// `logits`. `labels` are integer class indices, without that axis, or probabilities of the logits'
/// shape. An index outside the classes is an error, unless it is `ignore_index`, or is negative and
/// has the weight 0.
Variable softmax_cross_entropy(const Input& logits, const Input& labels,
                               const LossOptions& options = {});
/// The cross-entropy of sigmoid(logits), without overflow. Each element is an example. `labels` are
/// probabilities of the logits' type.
Variable sigmoid_cross_entropy(const Input& logits, const Input& labels,
                               const LossOptions& options = {});
/// (predictions - targets)^2. Each element is an example, and the shapes must be equal: [n, 1]
/// against [n] is an error.
Variable mean_squared_error(const Input& predictions, const Input& targets,
                            const LossOptions& options = {});

// In the next six, too, each element is an example and the shapes must be equal.

/// |predictions - targets|, whose gradient at 0 is 0.
Variable mean_absolute_error(const Input& predictions, const Input& targets,
                             const LossOptions& options = {});
/// Half the squared error up to `delta`, and growing linearly from there.
Variable huber_loss(const Input& predictions, const Input& targets, double delta = 1,
                    const LossOptions& options = {});
/// relu(1 - score * sign), where the labels 0 and 1 have the signs -1 and 1.
Variable hinge_loss(const Input& scores, const Input& labels, const LossOptions& options = {});
/// The cross-entropy of probabilities, with `epsilon` added inside the logarithms.
Variable log_loss(const Input& probabilities, const Input& labels, double epsilon = 1e-7,
                  const LossOptions& options = {});
/// `sigmoid_cross_entropy` with the term of the positive class multiplied by `positive_weight`.
Variable weighted_cross_entropy(const Input& logits, const Input& labels,
                                const Operand& positive_weight, const LossOptions& options = {});

enum class PoissonTerms : std::uint8_t {
  varying,  ///< exp(log rate) - count * log rate
  full,     ///< Also log(count!), which makes it the negative log-likelihood.
};
/// The loss of counts under Poisson distributions with the rates exp(log_rates).
Variable poisson_loss(const Input& log_rates, const Input& counts,
                      PoissonTerms terms = PoissonTerms::varying, const LossOptions& options = {});

/// 1 - dot along an axis, for inputs that have length 1 along it.
Variable cosine_distance_loss(const Input& predictions, const Input& targets,
                              std::int64_t axis = -1, const LossOptions& options = {});
/// For each index of the first axis, the mean over all pairs of its elements of the squared error
/// of their difference.
Variable mean_pairwise_squared_error(const Input& predictions, const Input& targets,
                                     const LossOptions& options = {});
/// sum(x^2) / 2.
Variable l2_loss(const Input& x);

}  // namespace gradgraph
