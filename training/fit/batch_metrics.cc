#include "training/fit/batch_metrics.h"

#include <absl/strings/str_cat.h>

#include <cmath>

#include "graph/float_type.h"

namespace gradgraph {
namespace {

using Kind = BatchTerm::Kind;

Graph build_function_graph(const BatchTerms& terms) {
  Graph graph;
  Variables inputs;
  for (const BatchTerm& term : terms.terms()) {
    inputs.push_back(graph.placeholder(absl::StrCat("term", inputs.size()), term.value.dtype(),
                                       term.value.shape()));
  }
  graph.set_outputs({terms.combine(inputs)});
  return with_float_type(graph, DType::f64);
}

}  // namespace

BatchMetrics::Function::Function(const BatchTerms& terms)
    : graph(build_function_graph(terms)), executor(graph, {.threads = 1}) {}

BatchMetrics::BatchMetrics(ListView<Variable> metrics, StepRunner& runner, Mode mode) {
  Variables fetches{metrics[0]};
  const auto add_fetch = [&](const Variable& variable) -> std::size_t {
    const auto found =
        std::ranges::find_if(fetches, [&](const Variable& x) { return x.is(variable); });
    if (found != fetches.end()) return found - fetches.begin();
    fetches.push_back(variable);
    return fetches.size() - 1;
  };
  for (const Variable& scalar : metrics) {
    const BatchTerms decomposition(scalar, BatchTerms::Combination::any);
    Metric& metric = metrics_.emplace_back(terms_.size(), decomposition.terms().size());
    if (!decomposition.is_single_term()) metric.function.emplace(decomposition);
    for (const BatchTerm& term : decomposition.terms()) {
      Term& added = terms_.emplace_back(term.kind, add_fetch(term.value), std::nullopt);
      if (const Variable weight = runner.get_weight(term); weight.defined())
        added.weight_index = add_fetch(weight);
    }
  }
  if (mode == Mode::training) {
    // The step's own fetch takes the first position.
    for (Variable& fetch : std::span(fetches).subspan(1)) fetch = runner.map_to_step(fetch);
  }
  fetches_ = ScalarFetches(std::move(fetches));
}

BatchMetrics::Totals BatchMetrics::keep_loss_totals(const Totals& totals) const {
  Totals kept = totals;
  kept.resize(2 * metrics_[0].term_count);
  kept.resize(2 * terms_.size(), std::nan(""));
  return kept;
}

BatchMetrics::Totals BatchMetrics::convert_example_sums(std::span<const double> sums,
                                                        std::int64_t example_count) const {
  Totals totals = make_totals();
  for (std::size_t i = 0; i < std::min(sums.size(), metrics_.size()); ++i) {
    const std::size_t term = metrics_[i].first_term;
    if (metrics_[i].function || terms_[term].kind != Kind::example_mean) continue;
    totals[2 * term] = sums[i];
    totals[2 * term + 1] = static_cast<double>(example_count);
  }
  return sums.size() == metrics_.size() ? totals : keep_loss_totals(totals);
}

void BatchMetrics::add_batch(std::int64_t example_count, Totals& totals) const {
  for (std::size_t i = 0; i < terms_.size(); ++i) {
    const Term& term = terms_[i];
    const double weight = term.weight_index        ? fetches_[*term.weight_index]
                          : term.kind == Kind::sum ? 1
                                                   : static_cast<double>(example_count);
    if (weight == 0) continue;  // The value may be 0 / 0.
    totals[2 * i] += weight * fetches_[term.value_index];
    totals[2 * i + 1] += weight;
  }
}

double BatchMetrics::compute(std::size_t metric_index, const Totals& totals) const {
  const auto compute_term = [&](std::size_t index) {
    const double total = totals[2 * index];
    const double weight = totals[2 * index + 1];
    if (terms_[index].kind == Kind::sum) return total;
    return terms_[index].kind == Kind::ratio && weight == 0 ? 0 : total / weight;
  };
  const Metric& metric = metrics_[metric_index];
  if (!metric.function) return compute_term(metric.first_term);
  Feeds feeds;
  for (const Variable& input : metric.function->graph.placeholders()) {
    feeds.push_back(
        {input, Tensor::full(input.shape(), compute_term(metric.first_term + feeds.size()),
                             input.dtype())});
  }
  return metric.function->executor.run(metric.function->graph.outputs(), feeds)[0].item<double>();
}

void BatchMetrics::compute_all(const Totals& totals, std::vector<double>& values) const {
  for (std::size_t i = 0; i < metrics_.size(); ++i) values.push_back(compute(i, totals));
}

Variable BatchMetrics::find_non_finite_term(std::size_t metric_index) const {
  const Metric& metric = metrics_[metric_index];
  for (const Term& term : std::span(terms_).subspan(metric.first_term, metric.term_count)) {
    const bool is_counted = !term.weight_index || fetches_[*term.weight_index] != 0;
    if (is_counted && !std::isfinite(fetches_[term.value_index]))
      return fetches_.variables[term.value_index];
  }
  return {};
}

}  // namespace gradgraph
