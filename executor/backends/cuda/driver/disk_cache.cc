#include "executor/backends/cuda/driver/disk_cache.h"

#include <absl/crc/crc32c.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace gradgraph::engine::cuda {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view entry_extension = ".entry";

/// A file is this line, the key and the value.
std::string format_header(std::string_view key, std::string_view value) {
  return absl::StrCat(key.size(), " ", value.size(), " ",
                      static_cast<std::uint32_t>(absl::ComputeCrc32c(value)), "\n");
}

fs::path get_path_from_environment(const char* variable) {
  const char* const value = std::getenv(variable);
  return value ? value : "";
}

}  // namespace

fs::path get_cache_directory() {
  fs::path root = get_path_from_environment("XDG_CACHE_HOME");
  if (!root.is_absolute()) root = get_path_from_environment("HOME") / ".cache";
  return root.is_absolute() ? root / "gradgraph" / "kernels" : fs::path();
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (directory_.empty()) return std::nullopt;
  std::ostringstream buffer;
  buffer << std::ifstream(get_path(key), std::ios::binary).rdbuf();
  const std::string_view file = buffer.view();
  const std::string_view header = file.substr(0, file.find('\n') + 1);
  if (!file.substr(header.size()).starts_with(key)) return std::nullopt;
  const std::string_view value = file.substr(header.size() + key.size());
  if (header != format_header(key, value)) return std::nullopt;
  return std::string(value);
}

void DiskCache::store(std::string_view key, std::string_view value) {
  if (directory_.empty()) return;
  std::error_code ignored;
  fs::create_directories(directory_, ignored);
  std::call_once(eviction_flag_, [this] { evict_oldest_entries(); });
  try {
    write_file_atomically(get_path(key), [&](std::ostream& stream) {
      stream << format_header(key, value) << key << value;
    });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the value is computed again next time.
  }
}

fs::path DiskCache::get_path(std::string_view key) const {
  // Unlike absl::Hash, std::hash has no seed that changes between processes.
  const std::size_t hash = std::hash<std::string_view>()(key);
  return directory_ / absl::StrCat(absl::Hex(hash, absl::kZeroPad16), entry_extension);
}

void DiskCache::evict_oldest_entries() const {
  std::vector<std::tuple<fs::file_time_type, std::uintmax_t, fs::path>> entries;
  std::uintmax_t total_bytes = 0;
  std::error_code error;
  for (fs::directory_iterator file(directory_, error); file != fs::directory_iterator();
       file.increment(error)) {
    const std::uintmax_t size = file->file_size(error);
    if (error || file->path().extension() != entry_extension) continue;
    entries.emplace_back(file->last_write_time(error), size, file->path());
    total_bytes += size;
  }
  if (total_bytes <= max_bytes_) return;
  std::ranges::sort(entries);
  for (const auto& [time, size, path] : entries) {
    if (total_bytes <= max_bytes_ / 2) break;
    fs::remove(path, error);
    total_bytes -= size;
  }
}

}  // namespace gradgraph::engine::cuda
