// Read-only mappings of files. Not installed.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <memory>
#include <span>

#include "graph/tensor.h"

namespace gradgraph {

class MappedFile {
 public:
  /// Throws unless it is a regular file.
  static std::shared_ptr<const MappedFile> open(const std::filesystem::path& path);
  /// The file that holds the tensor's elements, or null. It is valid while the tensor lives.
  static const MappedFile* find(const Tensor& tensor);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> get_bytes() const { return bytes_; }

  /// Copies a part of `get_bytes()` by reading the file. That keeps no page resident, and throws
  /// where reading a truncated mapping would raise SIGBUS.
  void copy_bytes(std::span<const std::byte> source, void* destination) const;
  /// Throws if the file was written to since it was opened. Replacing it does not write to it.
  void require_unmodified() const;

 private:
  explicit MappedFile(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
  int descriptor_ = -1;
  struct stat status_{};
  std::span<const std::byte> bytes_;
};

}  // namespace gradgraph
