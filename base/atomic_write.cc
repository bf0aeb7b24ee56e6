// Replacing a file atomically, with its owner and permissions.

#include <absl/crc/crc32c.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <iostream>
#include <utility>

#include "base/fail.h"
#include "base/files.h"

namespace gradgraph {
namespace {

namespace fs = std::filesystem;
using WriteFunction = absl::FunctionRef<void(std::ostream&)>;

[[noreturn]] void fail_with_code(int code) {
  fail(ErrorCode::io, std::generic_category().message(code));
}

/// Throws if a system call returned a negative `result`.
int check_result(int result) {
  if (result < 0) fail_with_code(errno);
  return result;
}

class FileDescriptor {
 public:
  explicit FileDescriptor(int number = -1) : number_(number) {}
  FileDescriptor(const FileDescriptor&) = delete;
  FileDescriptor& operator=(const FileDescriptor&) = delete;
  ~FileDescriptor() { reset(-1); }

  int get() const { return number_; }
  bool is_open() const { return number_ >= 0; }
  void reset(int number) {
    if (is_open()) ::close(number_);
    number_ = number;
  }

 private:
  int number_;
};

/// The standard file streams cannot write to a descriptor.
class DescriptorBuffer final : public std::streambuf {
 public:
  explicit DescriptorBuffer(int descriptor) : descriptor_(descriptor) {
    setp(buffer_.begin(), buffer_.end());
  }

  /// The errno of the first failed write, or 0.
  int get_error() const { return error_; }

 protected:
  int sync() override {
    write_all(pbase(), pptr() - pbase());
    setp(buffer_.begin(), buffer_.end());
    return error_ == 0 ? 0 : -1;
  }

  int_type overflow(int_type character) override {
    if (sync() != 0) return traits_type::eof();
    return character == traits_type::eof() ? 0 : sputc(traits_type::to_char_type(character));
  }

  std::streamsize xsputn(const char* bytes, std::streamsize count) override {
    if (count < std::ssize(buffer_)) return std::streambuf::xsputn(bytes, count);
    sync();
    write_all(bytes, count);
    return error_ == 0 ? count : 0;
  }

 private:
  void write_all(const char* bytes, std::streamsize count) {
    for (std::streamsize offset = 0; offset < count && error_ == 0;) {
      const ssize_t written = ::write(descriptor_, bytes + offset, count - offset);
      if (written >= 0) offset += written;
      if (written < 0 && errno != EINTR) error_ = errno;
    }
  }

  int descriptor_;
  int error_ = 0;
  std::array<char, 1 << 13> buffer_{};
};

void write_to_descriptor(int descriptor, WriteFunction write) {
  DescriptorBuffer buffer(descriptor);
  std::ostream stream(&buffer);
  try {
    write(stream);
  } catch (const Error&) {
    if (buffer.get_error() == 0) throw;
  }
  stream.flush();
  if (buffer.get_error() != 0) fail_with_code(buffer.get_error());
  if (!stream) fail(ErrorCode::io, "writing failed");
}

/// A new file in the directory of `target`. It has no name while it is written, if the file system
/// supports that, so a killed process leaves nothing. Its name depends only on the target, and it
/// is locked while in use, so the next save can recognize and remove one that was left behind.
class TemporaryFile {
 public:
  TemporaryFile(const fs::path& target, mode_t mode) : target_(target) {
    file_.reset(::open(target.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode));
    // Naming it later needs /proc.
    if (file_.is_open() && ::access(get_proc_path().c_str(), F_OK) == 0) {
      ::flock(file_.get(), LOCK_EX);
      return;
    }
    claim_name([&](const fs::path& path) {
      file_.reset(-1);
      file_.reset(::open(path.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode));
      if (!file_.is_open()) return errno;
      ::flock(file_.get(), LOCK_EX);
      return is_file_at(file_, path) ? 0 : EEXIST;  // Another save may have removed it unlocked.
    });
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() {
    if (!path_.empty()) ::unlink(path_.c_str());
  }

  int get_descriptor() const { return file_.get(); }

  /// Gives the file its temporary name, if it has none.
  const fs::path& link_into_directory() {
    if (!path_.empty()) return path_;
    const std::string source = get_proc_path();
    claim_name([&](const fs::path& path) {
      const int result =
          ::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW);
      return result == 0 ? 0 : errno;
    });
    return path_;
  }

  void rename_to_target() {
    check_result(::rename(link_into_directory().c_str(), target_.c_str()));
    path_.clear();
  }

 private:
  std::string get_proc_path() const { return absl::StrCat("/proc/self/fd/", file_.get()); }

  static bool is_file_at(const FileDescriptor& file, const fs::path& path) {
    struct stat opened{};
    struct stat named{};
    return ::fstat(file.get(), &opened) == 0 && ::lstat(path.c_str(), &named) == 0 &&
           opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
  }

  static void remove_if_abandoned(const fs::path& path) {
    const FileDescriptor file(::open(path.c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (file.is_open() && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 && is_file_at(file, path))
      ::unlink(path.c_str());
  }

  /// `create` returns 0 or an errno. Concurrent saves to one target get successive names.
  void claim_name(absl::FunctionRef<int(const fs::path&)> create) {
    const auto hash = static_cast<std::uint32_t>(absl::ComputeCrc32c(target_.filename().native()));
    for (int index = 0; path_.empty(); ++index) {
      fs::path path =
          target_.parent_path() / absl::StrCat(".gradgraph-", absl::Hex(hash), "-", index, ".tmp");
      remove_if_abandoned(path);
      const int error = create(path);
      if (error == 0) path_ = std::move(path);
      if (error != 0 && error != EEXIST) fail_with_code(error);
    }
  }

  fs::path target_;
  fs::path path_;
  FileDescriptor file_;
};

/// Whether it is a link such as /proc/self/fd/1, which stands for an open descriptor.
bool is_own_descriptor_link(const fs::path& path) {
  std::error_code ignored;
  return path.parent_path() == fs::canonical("/proc/self/fd", ignored) && fs::is_symlink(path);
}

/// Follows symbolic links, also to a file that does not exist, but not those of open descriptors.
fs::path resolve_links(fs::path path) {
  constexpr int max_links = 40;  // As in Linux.
  path = fs::absolute(path);
  for (int count = 0; count <= max_links; ++count) {
    path = fs::canonical(path.parent_path()) / path.filename();
    if (!fs::is_symlink(path) || is_own_descriptor_link(path)) return path;
    path = path.parent_path() / fs::read_symlink(path);
  }
  fail_with_code(ELOOP);
}

/// Returns false if this process may not assign the owner or the group.
bool copy_access_rights(const fs::path& source, const struct stat& status, int descriptor) {
  struct stat current{};
  check_result(::fstat(descriptor, &current));
  if ((current.st_uid != status.st_uid || current.st_gid != status.st_gid) &&
      ::fchown(descriptor, status.st_uid, status.st_gid) != 0)
    return false;
  constexpr const char* acl_name = "system.posix_acl_access";
  std::array<char, 1 << 12> acl{};
  if (const ssize_t size = ::getxattr(source.c_str(), acl_name, acl.data(), acl.size()); size > 0)
    check_result(::fsetxattr(descriptor, acl_name, acl.data(), size, 0));
  if (current.st_mode != status.st_mode)
    check_result(::fchmod(descriptor, status.st_mode & ALLPERMS));
  return true;
}

/// Not atomic, but the only way to keep an owner that this process cannot assign. The space is
/// reserved first, and `source` is complete if the process is killed meanwhile.
void overwrite_in_place(const fs::path& source, const fs::path& target) {
  const auto size = static_cast<off_t>(fs::file_size(source));
  std::ifstream contents(source, std::ios::binary);
  if (!contents) fail_with_code(errno);
  const FileDescriptor file(check_result(::open(target.c_str(), O_WRONLY | O_CLOEXEC)));
  struct flock lock{};
  lock.l_type = F_WRLCK;
  if (::fcntl(file.get(), F_OFD_SETLK, &lock) != 0 && errno == EAGAIN)
    fail(ErrorCode::io, "it is mapped or locked, and another owner's file cannot be replaced");
  if (size > 0) {
    if (::fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, size) != 0 && errno != EOPNOTSUPP)
      fail_with_code(errno);
    write_to_descriptor(file.get(), [&](std::ostream& stream) { stream << contents.rdbuf(); });
  }
  check_result(::ftruncate(file.get(), size));
  check_result(::fsync(file.get()));
}

/// `status` is that of the existing `target`.
void require_replaceable(const fs::path& target, const struct stat& status) {
  if (S_ISDIR(status.st_mode)) fail_with_code(EISDIR);
  if ((status.st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) == 0)
    fail(ErrorCode::io, "the file is read-only");
  check_result(::faccessat(AT_FDCWD, target.c_str(), W_OK, AT_EACCESS));
}

void replace_file(const fs::path& target, WriteFunction write) {
  struct stat status{};
  const bool exists = ::stat(target.c_str(), &status) == 0;
  if (exists) require_replaceable(target, status);
  TemporaryFile temporary(target, exists ? S_IRUSR | S_IWUSR : DEFFILEMODE);
  write_to_descriptor(temporary.get_descriptor(), write);
  const bool can_replace =
      !exists || copy_access_rights(target, status, temporary.get_descriptor());
  check_result(::fsync(temporary.get_descriptor()));
  if (!can_replace) return overwrite_in_place(temporary.link_into_directory(), target);
  const FileDescriptor directory(::open(target.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  temporary.rename_to_target();
  ::fsync(directory.get());  // Not every file system supports it, and the file is complete anyway.
}

}  // namespace

void require_writable(const fs::path& path) {
  with_file_error_context("save", path, [&] {
    const fs::path target = resolve_links(path);
    if (is_own_descriptor_link(target) || fs::is_other(fs::status(path))) return;
    if (struct stat status{}; ::stat(target.c_str(), &status) == 0)
      require_replaceable(target, status);
    check_result(::faccessat(AT_FDCWD, (target.parent_path() / ".").c_str(), W_OK, AT_EACCESS));
  });
}

void write_file_atomically(const fs::path& path, WriteFunction write) {
  with_file_error_context("save", path, [&] {
    const fs::path target = resolve_links(path);
    if (is_own_descriptor_link(target)) {
      // Opening it again would lose the descriptor's offset and append mode.
      std::cout.flush();
      std::fflush(stdout);
      write_to_descriptor(std::stoi(target.filename()), write);
    } else if (fs::is_other(fs::status(path))) {  // A pipe or a device.
      const FileDescriptor file(check_result(::open(path.c_str(), O_WRONLY | O_CLOEXEC)));
      write_to_descriptor(file.get(), write);
    } else {
      replace_file(target, write);
    }
  });
}

}  // namespace gradgraph
