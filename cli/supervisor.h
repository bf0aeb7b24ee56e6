// Lets rank 0 finish its save after mpirun has killed the job.
//
// On Ctrl-C, or when a rank fails, mpirun sends SIGTERM to each rank's process group, and SIGKILL
// at most 0.25 s later. That interval is a constant in PRRTE, Open MPI's launcher. A group's leader
// cannot leave the group, but its child can.
#pragma once

namespace gradgraph::cli {

/// Returns in a child process. The parent forwards signals to it and exits with its status. On
/// SIGTERM, it first moves the child into a new process group. The child also gets SIGTERM if the
/// parent is killed. The process must have only one thread.
void fork_under_supervisor();

}  // namespace gradgraph::cli
