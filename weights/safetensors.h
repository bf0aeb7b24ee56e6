// Named tensors in the safetensors format.
//
// A path to read is one file, a shard index ("*.index.json"), or a directory. In a directory,
// "model.safetensors" is read, or else the only shard index, or else the only .safetensors file.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "../graph/tensor.h"

namespace gradgraph {

using NamedTensors = std::map<std::string, Tensor>;
using SafetensorsMetadata = std::map<std::string, std::string>;

struct SafetensorsHeader {
  std::map<std::string, TensorType> types;
  SafetensorsMetadata metadata;
};

/// Reads no elements. Throws if a tensor has a dtype that `DType` lacks, such as an 8-bit float.
SafetensorsHeader load_safetensors_header(const std::filesystem::path& path);

/// Every tensor, in its stored dtype.
NamedTensors load_safetensors(const std::filesystem::path& path);

struct SaveSafetensorsOptions {
  /// The dtype in which floating-point tensors are stored. The default is each tensor's own. A
  /// finite value that it cannot hold is an error.
  std::optional<DType> float_type{};
  /// Splits the tensors into shards of at most this size, except that a tensor is never split. The
  /// path is then a directory.
  std::optional<std::int64_t> max_shard_bytes{};
  /// transformers requires the default.
  SafetensorsMetadata metadata{{"format", "pt"}};
};

/// Replaces the file atomically. If `path` is a directory or ends with '/', it gets
/// "model.safetensors", or shards and their index, and its earlier ones are removed.
void save_safetensors(const NamedTensors& tensors, const std::filesystem::path& path,
                      const SaveSafetensorsOptions& options = {});

}  // namespace gradgraph
