// Steps that detect out-of-bounds writes and uses of dead buffers.
#pragma once

#include "executor/backends/cpu/runtime/block.h"
#include "executor/memory/live_ranges.h"

namespace gradgraph::engine {

/// Fills a tensor with bytes that are NaN in every float type.
void poison(std::byte* memory, std::int64_t bytes);

/// Appends guard bytes to each buffer. Adds a step that poisons the buffer and sets the guard
/// before its first use, and one that checks the guard and poisons the buffer after its last.
void add_memory_checks(StepList& list, std::deque<LabeledKernel>& kernels,
                       std::vector<LiveRange>& ranges);

}  // namespace gradgraph::engine
