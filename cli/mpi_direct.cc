#include <gradgraph/distributed.h>

#include <cstdlib>
#include <string_view>

#include "cli/ranks.h"
#include "cli/supervisor.h"

namespace gradgraph::cli {

std::shared_ptr<Ranks> initialize_mpi(char** /*argv*/) {
  // The fork must precede MPI_Init, so the rank comes from the launcher's environment.
  const char* rank = std::getenv("PMIX_RANK");
  if (rank != nullptr && std::string_view(rank) == "0") fork_under_supervisor();
  return mpi_world();
}

}  // namespace gradgraph::cli
