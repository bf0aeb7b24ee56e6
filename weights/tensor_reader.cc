#include "weights/tensor_reader.h"

#include <cmath>
#include <cstring>
#include <set>

#include "base/fail.h"
#include "base/files.h"
#include "weights/conversion.h"

namespace gradgraph {
namespace {

namespace fs = std::filesystem;

/// The file or the shard index that is read for a directory.
fs::path find_weights_file(const fs::path& directory) {
  if (fs::exists(directory / default_weights_filename)) return directory / default_weights_filename;
  const std::string extension = ".safetensors";
  for (const std::string& suffix : {absl::StrCat(extension, shard_index_suffix), extension}) {
    std::set<std::string> names;
    for (const fs::path& file : fs::directory_iterator(directory)) {
      const std::string name = file.filename();
      if (name.ends_with(suffix) && !name.starts_with('.')) names.insert(name);
    }
    if (names.size() == 1) return directory / *names.begin();
    if (names.size() > 1) {
      fail(ErrorCode::invalid_argument, "the directory has several *", suffix,
           " files; pass the path of one of ", format_list(names));
    }
  }
  fail(ErrorCode::not_found, "the directory has no .safetensors file and no shard index");
}

}  // namespace

TensorReader::TensorReader(const fs::path& path) {
  fs::path file = path;
  with_file_error_context("load", path, [&] {
    if (fs::is_directory(path)) file = find_weights_file(path);
  });
  if (!file.native().ends_with(shard_index_suffix)) {
    add_shard(file);
    return;
  }
  const ShardIndex index = load_shard_index(file);
  std::set<std::string> shard_names;
  for (const auto& [name, shard_name] : index) {
    if (shard_names.insert(shard_name).second)
      add_shard(file.parent_path() / shard_name, index, shard_name);
    if (!entries_.contains(name)) {
      fail(ErrorCode::damaged_file, "cannot load '", file.string(), "': it assigns tensor '", name,
           "' to the shard '", shard_name, "', which lacks it");
    }
  }
}

void TensorReader::add_shard(const fs::path& path, const ShardIndex& index,
                             const std::string& shard_name) {
  with_file_error_context("load", path, [&] {
    shards_.emplace_back(path, fs::last_write_time(path));
    if (!fs::is_regular_file(path)) fail(ErrorCode::io, "it is not a regular file");
    open_shard(shards_.size() - 1);
    FileHeader header = read_file_header(stream_, static_cast<std::int64_t>(fs::file_size(path)));
    metadata_.merge(header.metadata);
    for (auto& [name, entry] : header.entries) {
      const auto assigned = index.find(name);
      if (assigned != index.end() && assigned->second != shard_name) continue;
      if (!entries_.emplace(name, Entry{TensorEntry(std::move(entry)), open_shard_index_}).second)
        fail(ErrorCode::damaged_file, "another shard also has tensor '", name, "'");
    }
  });
}

void TensorReader::open_shard(std::size_t shard_index) {
  const auto& [path, write_time] = shards_[shard_index];
  stream_ = std::ifstream(path, std::ios::binary);
  if (!stream_) fail(ErrorCode::io, std::generic_category().message(errno));
  if (fs::last_write_time(path) != write_time)
    fail(ErrorCode::io, "'", path.string(), "' was modified while it was being read");
  open_shard_index_ = shard_index;
}

void TensorReader::read_elements(const std::string& name, std::int64_t first_element,
                                 Tensor destination) {
  const Entry& entry = entries_.at(name);
  if (entry.shard_index != open_shard_index_) open_shard(entry.shard_index);
  const std::span bytes(static_cast<char*>(destination.mutable_data()), destination.byte_count());
  stream_.seekg(entry.offset + first_element * size_of(destination.dtype()));
  if (!stream_.read(bytes.data(), std::ssize(bytes)))
    fail(ErrorCode::io, "reading tensor '", name, "' failed");
  // A bool with any other byte than 0 or 1 is undefined behavior.
  if (destination.dtype() == DType::boolean)
    for (char& byte : bytes) byte = static_cast<char>(byte != 0);
}

void TensorReader::read_chunks(const std::string& name, std::int64_t chunk_elements,
                               absl::FunctionRef<bool(const Tensor&, std::int64_t)> visit) {
  const TensorType type = get_type(name);
  const std::int64_t count = type.shape.element_count();
  const Tensor buffer = Tensor::uninitialized({std::min(count, chunk_elements)}, type.dtype);
  for (std::int64_t first = 0; first < count; first += chunk_elements) {
    const Tensor chunk = buffer.rows(0, std::min(chunk_elements, count - first));
    read_elements(name, first, chunk);
    if (!visit(chunk, first)) return;
  }
}

void TensorReader::read_tensor(const std::string& name, Tensor destination, bool is_transposed) {
  const DType stored_dtype = get_type(name).dtype;
  const bool is_converted = stored_dtype != destination.dtype();
  if (destination.element_count() == 0) return;
  if (!is_transposed && !is_converted) return read_elements(name, 0, std::move(destination));
  if (!is_transposed) {
    const Tensor flat = destination.reshaped({destination.element_count()});
    return read_chunks(name, chunk_bytes / size_of(stored_dtype),
                       [&](const Tensor& chunk, std::int64_t first) {
                         convert_elements(chunk, flat.rows(first, first + chunk.element_count()));
                         return true;
                       });
  }
  const std::int64_t row_length = destination.shape()[0].size();
  const std::int64_t max_row_count =
      std::min(get_transposition_row_count(row_length * size_of(destination.dtype())),
               destination.shape()[1].size());
  const Tensor converted =
      Tensor::uninitialized({is_converted ? max_row_count : 0, row_length}, destination.dtype());
  read_chunks(name, max_row_count * row_length, [&](const Tensor& chunk, std::int64_t first) {
    const std::int64_t row_count = chunk.element_count() / row_length;
    const Tensor rows =
        is_converted ? converted.rows(0, row_count) : chunk.reshaped({row_count, row_length});
    if (is_converted) convert_elements(chunk, rows);
    copy_rows_to_columns(rows, destination, first / row_length);
    return true;
  });
}

std::optional<double> TensorReader::find_overflow(const std::string& name, DType dtype) {
  std::optional<double> value;
  const DType stored_dtype = get_type(name).dtype;
  if (!can_overflow(stored_dtype, dtype)) return value;
  read_chunks(name, chunk_bytes / size_of(stored_dtype), [&](const Tensor& chunk, std::int64_t) {
    value = gradgraph::find_overflow(chunk, dtype);
    return !value;
  });
  return value;
}

bool TensorReader::has_equal_values(const std::string& name, const std::string& other_name) {
  const TensorType other_type = get_type(other_name);
  if (get_type(name).shape != other_type.shape) return false;
  // Large enough to amortize opening another shard for each chunk.
  constexpr std::int64_t chunk_elements = chunk_bytes;
  const Tensor buffer = Tensor::uninitialized({chunk_elements}, other_type.dtype);
  bool is_equal = true;
  read_chunks(name, chunk_elements, [&](const Tensor& chunk, std::int64_t first) {
    const Tensor other_chunk = buffer.rows(0, chunk.element_count());
    read_elements(other_name, first, other_chunk);
    is_equal = gradgraph::has_equal_values(chunk, other_chunk);
    return is_equal;
  });
  return is_equal;
}

bool has_equal_values(const Tensor& a, const Tensor& b) {
  if (a.dtype() == b.dtype()) {
    if (std::memcmp(a.data(), b.data(), a.byte_count()) == 0) return true;
    if (!is_floating(a.dtype())) return false;
  }
  const std::int64_t count = a.element_count();
  constexpr std::int64_t chunk_elements = chunk_bytes / sizeof(double);
  const auto is_equal = [](double x, double y) {
    return x == y || (std::isnan(x) && std::isnan(y));
  };
  for (std::int64_t first = 0; first < count; first += chunk_elements) {
    const auto get_chunk = [&](const Tensor& tensor) {
      return tensor.reshaped({count})
          .rows(first, std::min(first + chunk_elements, count))
          .to_vector<double>();
    };
    if (!std::ranges::equal(get_chunk(a), get_chunk(b), is_equal)) return false;
  }
  return true;
}

SafetensorsHeader load_safetensors_header(const fs::path& path) {
  const TensorReader reader(path);
  SafetensorsHeader header;
  with_file_error_context("load", path, [&] {
    header.metadata = reader.get_metadata();
    for (const auto& [name, entry] : reader.get_entries())
      header.types.emplace(name, entry.get_type(name));
  });
  return header;
}

NamedTensors load_safetensors(const fs::path& path) {
  TensorReader reader(path);
  NamedTensors tensors;
  with_file_error_context("load", path, [&] {
    for (const auto& [name, entry] : reader.get_entries())
      tensors.emplace(name, Tensor::uninitialized(entry.shape, entry.get_type(name).dtype));
    for (const auto& [name, tensor] : tensors) reader.read_tensor(name, tensor);
  });
  return tensors;
}

}  // namespace gradgraph
