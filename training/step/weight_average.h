// The exponential moving averages of a run's weights. Not installed.
//
// Each is a slot of its parameter. The run's first update overwrites it, and an average that
// starts later is initialized with its parameter's value.
#pragma once

#include "training/step/saved_step.h"

namespace gradgraph {

struct WeightAverage {
  Variable parameter;
  /// In f32 if the parameter is narrower.
  Variable average;
};

/// The averages that fetching a step's `update` advances.
std::vector<WeightAverage> get_weight_averages(const Variable& update);

/// Initializes the averages of a new step that the run's stored step does not advance.
void initialize_new_averages(const TrainingStep& step);

}  // namespace gradgraph
