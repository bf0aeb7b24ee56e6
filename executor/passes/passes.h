// The device-independent passes. pipeline.cc has their order.
#pragma once

#include "executor/ir/program.h"

namespace gradgraph::engine {

/// Hoists batchable instructions and reductions out of scans.
void hoist_from_scans(Program& program);

/// Algebraic simplification. Removes identities, and avoids materializing broadcasts and sparse
/// gradients.
void simplify(Program& program);

/// Splits long scans of equal length, and the instructions on their stacked outputs, into chunks.
void chunk_long_scans(Program& program);

/// Inserts a commit, and moves the instructions that only parameter updates need after it.
void insert_commit(Program& program);

/// Makes element-wise work and reductions follow the memory order of their inputs.
void choose_layouts(Program& program);

}  // namespace gradgraph::engine
