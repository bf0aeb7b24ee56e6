// Compiled kernels and cuDNN plans, kept on disk between processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>

namespace gradgraph::engine::cuda {

/// gradgraph/kernels in $XDG_CACHE_HOME or ~/.cache. Empty if neither is an absolute path.
std::filesystem::path get_cache_directory();

/// A map that threads and processes share, with a file for each entry. A file holds its whole key
/// and a checksum, so a hash collision or a damaged file is a miss. No I/O error is reported.
class DiskCache {
 public:
  /// An empty `directory` disables the cache. If it holds more than `max_bytes` at this object's
  /// first `store`, the oldest entries are removed until half of that remains.
  explicit DiskCache(std::filesystem::path directory,
                     std::uintmax_t max_bytes = std::uintmax_t{1} << 30)
      : directory_(std::move(directory)), max_bytes_(max_bytes) {}

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value);

 private:
  std::filesystem::path get_path(std::string_view key) const;
  void evict_oldest_entries() const;

  std::filesystem::path directory_;
  std::uintmax_t max_bytes_;
  std::once_flag eviction_flag_;
};

}  // namespace gradgraph::engine::cuda
