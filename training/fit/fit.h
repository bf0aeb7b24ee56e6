// The loop behind `Trainer::fit`. Not installed.
#pragma once

#include "training/fit/fit_options.h"
#include "training/step/step_runner.h"

namespace gradgraph {

History run_fit(StepRunner& runner, const Dataset& data, const FitOptions& options);

}  // namespace gradgraph
