// Trading time for memory, by running steps again instead of keeping their results.
#pragma once

#include <absl/functional/function_ref.h>

#include "executor/memory/step_list.h"

namespace gradgraph::engine {

/// Rematerializes about `fraction` of the bytes that are live but unused at peak memory, if that
/// makes the arena smaller. A repeated step has the same kernel, and so gives the same bits.
void rematerialize(StepList& list, double fraction);

/// Calls `plan` with rising fractions, from 0, until the arena size that it returns is within
/// `memory_limit`. A limit of 0 means none. Throws `out_of_memory` if no fraction suffices.
void plan_within_memory_limit(std::int64_t memory_limit,
                              absl::FunctionRef<std::int64_t(double fraction)> plan);

}  // namespace gradgraph::engine
