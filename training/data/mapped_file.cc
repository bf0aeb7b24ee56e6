#include "training/data/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "base/fail.h"

namespace gradgraph {
namespace {

/// The live mappings by their end address.
struct Registry {
  std::mutex mutex;
  std::map<const std::byte*, const MappedFile*> files;
};

Registry& get_registry() {
  static auto* const registry = new Registry;  // A static tensor may outlive a static registry.
  return *registry;
}

[[noreturn]] void fail_with_errno() { fail(ErrorCode::io, std::generic_category().message(errno)); }

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::open(const std::filesystem::path& path) {
  const std::shared_ptr<MappedFile> file(new MappedFile(path));
  file->descriptor_ = ::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file->descriptor_ < 0 || ::fstat(file->descriptor_, &file->status_) != 0) fail_with_errno();
  if (!S_ISREG(file->status_.st_mode)) fail(ErrorCode::io, "only a regular file can be mapped");
  // write_file_atomically does not overwrite a locked file in place.
  struct flock lock{};
  lock.l_type = F_RDLCK;
  ::fcntl(file->descriptor_, F_OFD_SETLK, &lock);
  const auto size = static_cast<std::size_t>(file->status_.st_size);
  if (size == 0) return file;
  const void* const address = ::mmap(nullptr, size, PROT_READ, MAP_SHARED, file->descriptor_, 0);
  if (address == MAP_FAILED) fail_with_errno();
  file->bytes_ = {static_cast<const std::byte*>(address), size};
  const std::scoped_lock guard(get_registry().mutex);
  get_registry().files[std::to_address(file->bytes_.end())] = file.get();
  return file;
}

const MappedFile* MappedFile::find(const Tensor& tensor) {
  if (tensor.is_writable() || tensor.byte_count() == 0) return nullptr;
  const auto* const address = static_cast<const std::byte*>(tensor.data());
  const std::scoped_lock guard(get_registry().mutex);
  const auto found = get_registry().files.upper_bound(address);
  return found == get_registry().files.end() || std::less()(address, found->second->bytes_.data())
             ? nullptr
             : found->second;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) {
    const std::scoped_lock guard(get_registry().mutex);
    get_registry().files.erase(std::to_address(bytes_.end()));
    ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
  }
  if (descriptor_ >= 0) ::close(descriptor_);
}

void MappedFile::copy_bytes(std::span<const std::byte> source, void* destination) const {
  auto* output = static_cast<std::byte*>(destination);
  while (!source.empty()) {
    const ssize_t count =
        ::pread(descriptor_, output, source.size(), source.data() - bytes_.data());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      fail(ErrorCode::io, "cannot read the mapped file '", path_.string(),
           "': ", count == 0 ? "it was truncated" : std::generic_category().message(errno));
    }
    source = source.subspan(count);
    output += count;
  }
}

void MappedFile::require_unmodified() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || status.st_size != status_.st_size ||
      status.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
      status.st_mtim.tv_nsec != status_.st_mtim.tv_nsec) {
    fail(ErrorCode::io, "the mapped file '", path_.string(),
         "' was modified in place: map it again");
  }
}

}  // namespace gradgraph
