// NumPy's .npz archives, as np.savez and np.savez_compressed write them.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "../../graph/tensor.h"

namespace gradgraph {

struct LoadNpzOptions {
  /// The arrays to read. The default is all.
  std::vector<std::string> names{};
  /// The limit on their total size, which is checked before any is decompressed. The default is
  /// 1 GiB or 100 times the file's size, whichever is larger.
  std::optional<std::int64_t> max_bytes{};
};

/// The arrays by name, each as `load_npy` reads it.
std::map<std::string, Tensor> load_npz(const std::filesystem::path& path,
                                       const LoadNpzOptions& options = {});

struct SaveNpzOptions {
  bool compress = false;
};

/// The file is replaced atomically. A name must be UTF-8, and is refused if unpacking the archive
/// would take it for an absolute path or for a parent directory.
void save_npz(const std::map<std::string, Tensor>& tensors, const std::filesystem::path& path,
              SaveNpzOptions options = {});

}  // namespace gradgraph
