#include "training/step/accumulation.h"

#include <absl/strings/str_cat.h>

#include "graph/editing.h"
#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/shaping.h"
#include "ops/state.h"
#include "training/step/batch_terms.h"

namespace gradgraph {
namespace {

/// Added to each batch's weight, so that a total weight is 0 only if no batch was added to it.
constexpr double weight_epsilon = 1e-30;

/// Adds the assignments that store `total` in `state`, and that clear it.
void add_total(const Variable& state, const Variable& total, Accumulation& accumulation) {
  accumulation.additions.push_back(assign(state, cast(total, state.dtype())));
  accumulation.resets.push_back(assign(state, zeros_like(state)));
}

/// The f64 factors of a weighted mean: total = carry * total + weight * gradient, and
/// mean = normalizer * total.
struct MeanFactors {
  MeanFactors(const Variable& weight, const Variable& state, const Variable& pending,
              Accumulation& accumulation) {
    // Version 0.1.0 saved pending gradients without weights. They get this batch's.
    const Variable is_unweighted = state == 0;
    carry = where(is_unweighted, weight, 1);
    const Variable total_weight =
        where(is_unweighted, cast(pending, DType::f64) * weight, cast(state, DType::f64)) + weight +
        weight_epsilon;
    normalizer = 1 / total_weight;
    add_total(state, total_weight, accumulation);
  }

  Variable carry;
  Variable normalizer;
};

}  // namespace

std::vector<LossPart> split_by_denominator(const Variable& loss) {
  const BatchTerms decomposition(loss, BatchTerms::Combination::linear);
  const std::vector<BatchTerm>& terms = decomposition.terms();
  std::vector<LossPart> parts;
  for (auto term = terms.begin(); term != terms.end(); ++term) {
    const auto is_in_part = [&](const BatchTerm& other) { return term->has_same_weights(other); };
    if (std::any_of(terms.begin(), term, is_in_part)) continue;
    LossPart& part = parts.emplace_back(loss);
    if (!std::ranges::all_of(terms, is_in_part)) {
      Variables values;
      for (const BatchTerm& other : terms)
        values.push_back(is_in_part(other) ? other.value : stop_gradient(other.value));
      part.loss = decomposition.combine(values);
    }
    if (term->kind == BatchTerm::Kind::example_mean) {
      part.weight = decomposition.build_example_count();
    } else if (term->kind != BatchTerm::Kind::sum) {
      part.weight = reshape(cast(term->build_weight(), DType::f64), Shape());
    }
  }
  return parts;
}

Accumulation build_accumulation(const std::string& scope, const std::vector<LossPart>& parts,
                                const std::vector<ParameterUpdate>& entries) {
  const Graph graph = parts[0].loss.graph();
  const Variable pending = get_counter(graph, scope + "pending");
  Accumulation accumulation{{}, {}, Variables(entries.size())};
  add_total(pending, pending + 1, accumulation);
  for (std::size_t part_index = 0; part_index < parts.size(); ++part_index) {
    const LossPart& part = parts[part_index];
    const std::string slot = part_index == 0 ? std::string(accumulator_slot)
                                             : absl::StrCat(accumulator_slot, ":", part_index);
    std::optional<MeanFactors> factors;
    if (part.weight.defined()) {
      factors.emplace(part.weight, get_or_add_state(graph, scope + slot, {DType::f64, {}}), pending,
                      accumulation);
    }
    for (std::size_t i = 0; i < entries.size(); ++i) {
      const Variable& gradient = part.gradients[i];
      if (!gradient.defined()) continue;
      const Variable& parameter = entries[i].parameter;
      const DType dtype = gradient.dtype();
      const Variable state =
          get_slot(entries[i].scope, parameter, slot, {dtype, parameter.shape()});
      const Variable total =
          factors ? cast(factors->carry, dtype) * state + cast(part.weight, dtype) * gradient
                  : state + gradient;
      add_total(state, total, accumulation);
      const Variable combined = factors ? total * cast(factors->normalizer, dtype) : total;
      Variable& result = accumulation.gradients[i];
      result = result.defined() ? result + combined : combined;
    }
  }
  return accumulation;
}

void clear_unused_accumulators(const TrainingStep& step) {
  const Variables used = dependencies({step.update.fast});
  const OptimizerStateGroups groups(step.loss.graph(), step.scope);
  for (const Variable& state : groups.state()) {
    if ((is_accumulator(state) || state.name() == step.scope + "pending") &&
        !std::ranges::binary_search(used, state.index(), {}, &Variable::index)) {
      state.set_value(Tensor::zeros(state.shape(), state.dtype()));
    }
  }
}

}  // namespace gradgraph
