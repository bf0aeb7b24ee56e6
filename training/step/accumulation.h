// Gradient accumulation: several batches give the gradient of their union. Not installed.
#pragma once

#include "training/step/optimizer_state.h"
#include "training/step/saved_step.h"
#include "training/step/update_builder.h"

namespace gradgraph {

/// The terms of a loss that share a denominator. Each part is differentiated and accumulated
/// separately, since their weights are known only after the last batch.
struct LossPart {
  /// Its gradient is that of these terms.
  Variable loss;
  /// The f64 weight of a batch. Undefined if batches add up, or are not accumulated.
  Variable weight{};
  /// One for each trained parameter: f32 if that is narrower, and undefined if it is not used.
  Variables gradients{};
};

/// The parts of `loss`, without their gradients.
std::vector<LossPart> split_by_denominator(const Variable& loss);

struct Accumulation {
  /// Assignments that add this batch to the totals.
  Variables additions;
  /// Assignments that clear the totals.
  Variables resets;
  /// For each parameter, the gradient of the pending batches and this one.
  Variables gradients;
};

Accumulation build_accumulation(const std::string& scope, const std::vector<LossPart>& parts,
                                const std::vector<ParameterUpdate>& entries);

/// Clears the totals of the run that `step` does not use, so that no later step applies them.
void clear_unused_accumulators(const TrainingStep& step);

}  // namespace gradgraph
