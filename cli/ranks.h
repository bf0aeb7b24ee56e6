// MPI initialization for the command.
//
// Loading Open MPI's libraries takes 0.4 s, so `gradgraph` does not link them. A second executable,
// `gradgraph-mpi`, does, and replaces the process when MPI is needed.
#pragma once

#include <memory>

#include "executor/ranks.h"

namespace gradgraph::cli {

/// In `gradgraph`, this executes `gradgraph-mpi` with `argv`, or throws.
std::shared_ptr<Ranks> initialize_mpi(char** argv);

}  // namespace gradgraph::cli
