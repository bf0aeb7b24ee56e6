// The announcement is a read lock on one byte of the directory, at the hash of the file's name. It
// needs no lock file, and ends with its process. Without such locks, nothing waits.

#include "cli/pending_save.h"

#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <iostream>
#include <thread>

#include "graph/printing.h"

namespace gradgraph::cli {
namespace {

namespace fs = std::filesystem;

/// Returns -1 on failure, for which all of the calls below fail too.
int open_parent_directory(const fs::path& path) {
  return ::open((fs::path(".") / path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

struct flock describe_lock(const fs::path& path, short type) {
  struct flock lock{};
  lock.l_type = type;
  lock.l_whence = SEEK_SET;
  lock.l_start = static_cast<off_t>(fs::hash_value(path.filename()) >> 2);
  lock.l_len = 1;
  return lock;
}

bool is_save_pending(const fs::path& path) {
  const int directory_descriptor = open_parent_directory(path);
  struct flock lock = describe_lock(path, F_WRLCK);
  const bool is_locked = ::fcntl(directory_descriptor, F_OFD_GETLK, &lock) == 0 &&
                         lock.l_type != F_UNLCK &&
                         lock.l_len == 1;  // Another program may have locked the whole directory.
  ::close(directory_descriptor);
  return is_locked;
}

}  // namespace

PendingSave::PendingSave(const fs::path& path)
    : directory_descriptor_(open_parent_directory(path)) {
  struct flock lock = describe_lock(path, F_RDLCK);
  ::fcntl(directory_descriptor_, F_OFD_SETLK, &lock);
}

PendingSave::~PendingSave() { ::close(directory_descriptor_); }

void wait_for_pending_save(const fs::path& path) {
  if (!is_save_pending(path)) return;
  std::cerr << "gradgraph: waiting for an interrupted job to save '" << printable(path.string())
            << "'\n";
  while (is_save_pending(path)) std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

}  // namespace gradgraph::cli
