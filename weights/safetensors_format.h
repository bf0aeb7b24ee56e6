// The header of a safetensors file, and the index of a sharded one. Not installed.
//
// A file is the header's length as a little-endian u64, the header in JSON, and then the tensors'
// row-major, little-endian elements, without gaps.
#pragma once

#include <bit>
#include <iosfwd>

#include "weights/safetensors.h"

namespace gradgraph {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view default_weights_filename = "model.safetensors";
inline constexpr std::string_view shard_index_suffix = ".index.json";

struct TensorEntry {
  /// As the format spells it. An entry whose dtype we lack can still be skipped.
  std::string dtype_name;
  Shape shape;
  /// From the start of the file.
  std::int64_t offset = 0;

  /// Throws, naming the tensor, if `DType` has no such dtype.
  TensorType get_type(std::string_view name) const;
};

struct FileHeader {
  std::map<std::string, TensorEntry> entries;
  SafetensorsMetadata metadata;
};

std::optional<DType> parse_safetensors_dtype(std::string_view name);

/// Throws unless the entries exactly cover the rest of the file.
FileHeader read_file_header(std::istream& stream, std::int64_t file_size);

using NamedType = std::pair<std::string, TensorType>;

/// The bytes before the elements of these tensors, which follow in this order.
std::string format_file_header(const std::vector<NamedType>& tensors,
                               const SafetensorsMetadata& metadata);

/// From a tensor's name to its shard's path, which is relative to the index's directory.
using ShardIndex = std::map<std::string, std::string>;

/// Throws if a shard's path leaves the directory.
ShardIndex load_shard_index(const std::filesystem::path& path);
std::string format_shard_index(const ShardIndex& index, std::int64_t total_bytes);

}  // namespace gradgraph
