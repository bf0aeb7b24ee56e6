// The loss and the metrics of an epoch, combined from those of its batches. Not installed.
#pragma once

#include "training/step/step_runner.h"

namespace gradgraph {

class BatchMetrics {
 public:
  /// For each term of each metric, its weighted sum and then its total weight.
  using Totals = std::vector<double>;

  /// The first metric is the loss. In training mode, the fetches are those within the runner's
  /// step.
  BatchMetrics(ListView<Variable> metrics, StepRunner& runner, Mode mode);

  /// What each batch must fetch. The first is the loss.
  ScalarFetches& fetches() { return fetches_; }

  Totals make_totals() const { return Totals(2 * terms_.size()); }
  /// Keeps the loss's totals, from a fit that had other metrics. The other metrics become NaN.
  Totals keep_loss_totals(const Totals& totals) const;
  /// From the totals of version 0.1.0: each metric summed over `example_count` examples. Metrics
  /// that are not means over examples start again.
  Totals convert_example_sums(std::span<const double> sums, std::int64_t example_count) const;

  /// Adds the values that were fetched last.
  void add_batch(std::int64_t example_count, Totals& totals) const;
  double compute(std::size_t metric_index, const Totals& totals) const;
  /// Appends the value of each metric.
  void compute_all(const Totals& totals, std::vector<double>& values) const;

  /// A term of this metric whose last fetched value is not finite, or an undefined variable.
  Variable find_non_finite_term(std::size_t metric_index) const;

 private:
  struct Term {
    BatchTerm::Kind kind;
    /// Indices into the fetches.
    std::size_t value_index;
    std::optional<std::size_t> weight_index;
  };

  /// A metric's function of its terms, in f64. The graph's placeholders are the terms.
  struct Function {
    explicit Function(const BatchTerms& terms);

    Graph graph;
    Executor executor;
  };

  struct Metric {
    std::size_t first_term;
    std::size_t term_count;
    /// None if the metric is its only term.
    std::optional<Function> function{};
  };

  std::vector<Term> terms_;
  std::vector<Metric> metrics_;
  ScalarFetches fetches_{Variables()};
};

}  // namespace gradgraph
