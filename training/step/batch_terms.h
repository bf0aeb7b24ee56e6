// How a scalar's values on several batches combine into its value on their union. Not installed.
//
// The denominators are read from the ops that compute the scalar. So they are found for the
// built-in losses, for a user's own `sum(mask * x) / sum(mask)`, and in imported and loaded graphs
// alike.
#pragma once

#include "graph/node.h"

namespace gradgraph {

/// A scalar whose values on several batches combine as a sum or as a weighted mean.
struct BatchTerm {
  enum class Kind : std::uint8_t {
    example_mean,  ///< Weighted by the number of examples. Also the fallback for unknown forms.
    element_mean,  ///< Weighted by the element count of `source`.
    ratio,         ///< Weighted by the scalar `source`.
    sum,
  };

  /// Whether the two have proportional weights in every batch.
  bool has_same_weights(const BatchTerm& other) const;
  /// The weight of an `element_mean` or a `ratio`, and otherwise undefined. It may add ops.
  Variable build_weight() const;

  Variable value{};
  Kind kind = Kind::example_mean;
  Variable source{};
};

/// A scalar as a function of terms. Constructing it adds nothing to the graph.
class BatchTerms {
 public:
  enum class Combination : std::uint8_t {
    any,     ///< For values: the terms of sqrt(mean(x)) are {mean(x)}.
    linear,  ///< For gradients: a nonlinear function is one `example_mean` term.
  };

  BatchTerms(const Variable& scalar, Combination combination);

  /// Never empty. If the scalar is a term itself, that is the only one.
  const std::vector<BatchTerm>& terms() const { return terms_; }
  bool is_single_term() const { return nodes_.empty(); }

  /// Adds the scalar's function of these values, one for each term. They may be in another graph.
  Variable combine(ListView<Variable> values) const;
  /// Adds the f64 number of examples: the size of a placeholder's dynamic first axis, or else 1.
  Variable build_example_count() const;

 private:
  Variable scalar_;
  /// The first placeholder with a dynamic first axis, if any.
  Variable example_source_;
  std::vector<BatchTerm> terms_;
  /// The ops from the terms to the scalar, in the graph's order.
  std::vector<Node> nodes_;
};

}  // namespace gradgraph
