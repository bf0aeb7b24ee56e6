// Reading tensors from a safetensors file or its shards, in chunks. Not installed.
#pragma once

#include <absl/functional/function_ref.h>

#include <fstream>

#include "weights/safetensors_format.h"

namespace gradgraph {

/// Construction validates every header. A name that is passed to a method must be stored, with a
/// supported dtype.
class TensorReader {
 public:
  struct Entry : TensorEntry {
    std::size_t shard_index = 0;
  };

  /// Each error begins with "cannot load" and the path.
  explicit TensorReader(const std::filesystem::path& path);

  const std::map<std::string, Entry>& get_entries() const { return entries_; }
  const SafetensorsMetadata& get_metadata() const { return metadata_; }
  TensorType get_type(const std::string& name) const { return entries_.at(name).get_type(name); }

  /// Converts the elements to the dtype of `destination`, which has the stored shape or its
  /// transpose.
  void read_tensor(const std::string& name, Tensor destination, bool is_transposed = false);
  /// The first finite value that is infinite in `dtype`.
  std::optional<double> find_overflow(const std::string& name, DType dtype);
  /// Whether two tensors have one shape and equal values, or NaN at the same indices.
  bool has_equal_values(const std::string& name, const std::string& other_name);

 private:
  struct Shard {
    std::filesystem::path path;
    /// Detects that the file was replaced while it was not open.
    std::filesystem::file_time_type write_time;
  };

  /// Adds the entries of a file, except those that `index` assigns to another than `shard_name`.
  void add_shard(const std::filesystem::path& path, const ShardIndex& index = {},
                 const std::string& shard_name = {});
  void open_shard(std::size_t shard_index);
  /// Fills `destination`, of the stored dtype, with the elements from `first_element` on.
  void read_elements(const std::string& name, std::int64_t first_element, Tensor destination);
  /// Visits the elements in their stored dtype, in chunks of rank 1, while `visit` returns true.
  void read_chunks(const std::string& name, std::int64_t chunk_elements,
                   absl::FunctionRef<bool(const Tensor& chunk, std::int64_t first_element)> visit);

  std::map<std::string, Entry> entries_;
  SafetensorsMetadata metadata_;
  std::vector<Shard> shards_;
  /// Only one shard is open, since there may be more of them than file descriptors.
  std::ifstream stream_;
  std::size_t open_shard_index_ = 0;
};

/// Whether two tensors with one element count have equal values, or NaN at the same indices.
bool has_equal_values(const Tensor& a, const Tensor& b);

}  // namespace gradgraph
