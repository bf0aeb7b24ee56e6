// Data-parallel training over MPI. Link gradgraph::mpi.
#pragma once

#include <memory>

#include "executor/ranks.h"

namespace gradgraph {

/// The processes that `mpirun` started, or without it this one, for `ExecutorOptions::ranks`. All
/// must call it. Unless the program has started MPI itself, this does, and finalizes it at exit.
/// A program that starts MPI must request MPI_THREAD_MULTIPLE to get heartbeats.
/// It throws after MPI_Finalize. A forked child cannot use the ranks, but may exit normally.
std::shared_ptr<Ranks> mpi_world();

}  // namespace gradgraph
