// Passes on steps, before they are grouped into kernels.
#pragma once

#include "executor/backends/cuda/ir/steps.h"

namespace gradgraph::engine::cuda {

/// Removes and returns the steps that depend only on constants and on parameters that the program
/// does not update.
Steps extract_initialization(Steps& steps, const Resources& resources);

/// Merges tasks over the same elements, so that values pass between them in registers.
void merge_tasks(Steps& steps, const Resources& resources);

/// Removes the stores to temporaries that no step of either list reads, and tasks left empty.
void remove_dead_stores(Steps& initialization, Steps& main, const Resources& resources);

}  // namespace gradgraph::engine::cuda
