// Data-parallel SPMD partitioning of a program. Not installed.
#pragma once

#include <span>

#include "executor/ir/program.h"

namespace gradgraph::distributed {

/// The contract is that of `Ranks::partition_data_parallel`.
void partition_data_parallel(engine::Program& program, std::span<const engine::ValueId> feeds,
                             int rank, int rank_count);

}  // namespace gradgraph::distributed
