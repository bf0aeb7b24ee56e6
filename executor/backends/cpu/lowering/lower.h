// From instructions on values to steps on buffers.
#pragma once

#include "executor/backends/cpu/lowering/block_builder.h"
#include "executor/ir/program.h"

namespace gradgraph::engine {

/// Adds steps that read the program's inputs from `inputs` and leave its outputs in `destinations`.
/// A destination may be an input's memory: every read then sees the old value.
void lower(BlockBuilder& builder, const Program& program, std::span<const View> inputs,
           std::span<const View> destinations);

}  // namespace gradgraph::engine
