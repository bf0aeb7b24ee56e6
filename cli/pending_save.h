// A save may outlive mpirun. These keep the next command from loading the file's previous version.
#pragma once

#include <filesystem>

namespace gradgraph::cli {

/// Announces a save to `path` to the other processes on this host, while it lives.
class PendingSave {
 public:
  explicit PendingSave(const std::filesystem::path& path);
  ~PendingSave();
  PendingSave(const PendingSave&) = delete;
  PendingSave& operator=(const PendingSave&) = delete;

 private:
  int directory_descriptor_;
};

/// Returns once no process has a PendingSave for `path`. Prints a line if it has to wait.
void wait_for_pending_save(const std::filesystem::path& path);

}  // namespace gradgraph::cli
