#include <unistd.h>

#include <filesystem>

#include "base/fail.h"
#include "cli/ranks.h"

namespace gradgraph::cli {

std::shared_ptr<Ranks> initialize_mpi(char** argv) {
  const std::filesystem::path mpi_executable =
      std::filesystem::read_symlink("/proc/self/exe").replace_filename("gradgraph-mpi");
  ::execv(mpi_executable.c_str(), argv);
  const std::string reason = std::generic_category().message(errno);
  fail(ErrorCode::not_found, "--distributed needs a build with MPI: cannot run '",
       mpi_executable.string(), "': ", reason);
}

}  // namespace gradgraph::cli
