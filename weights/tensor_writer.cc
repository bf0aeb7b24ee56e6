#include "weights/tensor_writer.h"

#include <absl/cleanup/cleanup.h>

#include <cstdlib>
#include <ostream>

#include "base/fail.h"
#include "base/files.h"
#include "base/memory.h"
#include "weights/conversion.h"
#include "weights/safetensors_format.h"

namespace gradgraph {
namespace {

namespace fs = std::filesystem;
using Shard = std::vector<OutputTensor>;

TensorType get_stored_type(const OutputTensor& tensor, const SaveSafetensorsOptions& options) {
  const auto& [dtype, shape] = tensor.value.type();
  return {is_floating(dtype) ? options.float_type.value_or(dtype) : dtype,
          tensor.is_transposed ? get_transposed_shape(shape) : shape};
}

std::int64_t count_stored_bytes(const OutputTensor& tensor, const SaveSafetensorsOptions& options) {
  return tensor.value.element_count() * size_of(get_stored_type(tensor, options).dtype);
}

void write_bytes(std::ostream& stream, const Tensor& tensor) {
  stream.write(static_cast<const char*>(tensor.data()), tensor.byte_count());
}

/// Writes `elements`, which are a part of tensor `name`.
void write_converted(std::ostream& stream, const std::string& name, const Tensor& elements,
                     DType dtype) {
  if (elements.dtype() == dtype) return write_bytes(stream, elements);
  const std::int64_t count = elements.element_count();
  const std::int64_t chunk_elements = chunk_bytes / size_of(elements.dtype());
  const Tensor flat = elements.reshaped({count});
  const Tensor buffer = Tensor::uninitialized({std::min(count, chunk_elements)}, dtype);
  for (std::int64_t first = 0; first < count && stream; first += chunk_elements) {
    const Tensor chunk = flat.rows(first, std::min(first + chunk_elements, count));
    if (const std::optional<double> value = find_overflow(chunk, dtype)) {
      fail(ErrorCode::out_of_range, "tensor '", name, "' has the value ", *value,
           ", which overflows ", dtype);
    }
    const Tensor converted = buffer.rows(0, chunk.element_count());
    convert_elements(chunk, converted);
    write_bytes(stream, converted);
  }
}

void write_tensor(std::ostream& stream, const OutputTensor& tensor, const TensorType& stored_type) {
  const auto& [name, value, is_transposed] = tensor;
  if (value.element_count() == 0) return;
  if (!is_transposed) return write_converted(stream, name, value, stored_type.dtype);
  const std::int64_t row_count = stored_type.shape[0].size();
  const std::int64_t row_length = stored_type.shape[1].size();
  const std::int64_t step =
      std::min(row_count, get_transposition_row_count(row_length * size_of(value.dtype())));
  const Tensor buffer = Tensor::uninitialized({step, row_length}, value.dtype());
  for (std::int64_t first = 0; first < row_count && stream; first += step) {
    const Tensor rows = buffer.rows(0, std::min(step, row_count - first));
    copy_columns_to_rows(value, first, rows);
    write_converted(stream, name, rows, stored_type.dtype);
  }
}

void write_shard(Shard shard, const fs::path& path, const SaveSafetensorsOptions& options) {
  // With the widest elements first, every tensor is aligned.
  std::ranges::stable_sort(shard, std::greater(), [&](const OutputTensor& tensor) {
    return size_of(get_stored_type(tensor, options).dtype);
  });
  write_file_atomically(path, [&](std::ostream& stream) {
    std::vector<NamedType> types;
    for (const OutputTensor& tensor : shard)
      types.emplace_back(tensor.name, get_stored_type(tensor, options));
    stream << format_file_header(types, options.metadata);
    for (std::size_t i = 0; i < shard.size(); ++i) write_tensor(stream, shard[i], types[i].second);
  });
}

std::vector<Shard> split_into_shards(const std::vector<OutputTensor>& tensors,
                                     const SaveSafetensorsOptions& options) {
  std::vector<Shard> shards(1);
  std::int64_t shard_bytes = 0;
  for (const OutputTensor& tensor : tensors) {
    const std::int64_t byte_count = count_stored_bytes(tensor, options);
    if (options.max_shard_bytes && !shards.back().empty() &&
        shard_bytes + byte_count > *options.max_shard_bytes) {
      shards.emplace_back();
      shard_bytes = 0;
    }
    shards.back().push_back(tensor);
    shard_bytes += byte_count;
  }
  return shards;
}

std::string get_index_filename() {
  return absl::StrCat(default_weights_filename, shard_index_suffix);
}

std::string get_shard_filename(std::size_t number, std::size_t shard_count) {
  return absl::StrCat("model-", absl::Dec(number, absl::kZeroPad5), "-of-",
                      absl::Dec(shard_count, absl::kZeroPad5), ".safetensors");
}

/// The files of an earlier save. The one that a reader opens first is first.
std::vector<fs::path> list_weight_files(const fs::path& directory) {
  std::vector<fs::path> files;
  for (const std::string& name : {std::string(default_weights_filename), get_index_filename()}) {
    if (fs::exists(directory / name)) files.push_back(directory / name);
  }
  for (const fs::path& file : fs::directory_iterator(directory)) {
    std::string name = file.filename();
    std::ranges::replace_if(name, [](char c) { return c >= '0' && c <= '9'; }, '0');
    if (name == get_shard_filename(0, 0)) files.push_back(file);
  }
  return files;
}

/// Writes the shards and their index into an empty directory. Returns their names, the index last.
std::vector<std::string> write_shards(const std::vector<Shard>& shards, const fs::path& directory,
                                      const SaveSafetensorsOptions& options) {
  std::vector<std::string> filenames;
  ShardIndex index;
  std::int64_t total_bytes = 0;
  for (const Shard& shard : shards) {
    filenames.push_back(get_shard_filename(filenames.size() + 1, shards.size()));
    write_shard(shard, directory / filenames.back(), options);
    for (const OutputTensor& tensor : shard) {
      index[tensor.name] = filenames.back();
      total_bytes += count_stored_bytes(tensor, options);
    }
  }
  filenames.push_back(get_index_filename());
  write_file_atomically(directory / filenames.back(), [&](std::ostream& stream) {
    stream << format_shard_index(index, total_bytes);
  });
  return filenames;
}

/// No old file is touched until all new ones are complete. The old index is then removed first and
/// the new one added last, so that no reader finds a mixture of old and new shards.
void replace_with_shards(const std::vector<Shard>& shards, const fs::path& directory,
                         const std::vector<fs::path>& old_files,
                         const SaveSafetensorsOptions& options) {
  std::string staging_name = directory / ".gradgraph-shards-XXXXXX";
  if (::mkdtemp(staging_name.data()) == nullptr)
    fail(ErrorCode::io, std::generic_category().message(errno));
  const fs::path staging_directory = staging_name;
  absl::Cleanup remove_staged_files = [&] {
    std::error_code ignored;
    fs::remove_all(staging_directory, ignored);
  };
  const std::vector<std::string> filenames = write_shards(shards, staging_directory, options);
  std::move(remove_staged_files).Cancel();  // From here on, they may be the only complete copy.
  for (const fs::path& file : old_files) fs::remove(file);
  for (const std::string& name : filenames) fs::rename(staging_directory / name, directory / name);
  fs::remove(staging_directory);
}

void write_directory(const std::vector<Shard>& shards, const fs::path& directory,
                     const SaveSafetensorsOptions& options) {
  std::vector<fs::path> old_files;
  with_file_error_context("save", directory, [&] {
    fs::create_directories(directory);
    old_files = list_weight_files(directory);
  });
  for (const fs::path& file : old_files) require_writable(file);
  if (shards.size() > 1) {
    return with_file_error_context(
        "save", directory, [&] { replace_with_shards(shards, directory, old_files, options); });
  }
  write_shard(shards[0], directory / default_weights_filename, options);
  with_file_error_context("save", directory, [&] {
    for (const fs::path& file : old_files) {
      if (file.filename() != default_weights_filename) fs::remove(file);
    }
  });
}

}  // namespace

void write_tensors(const std::vector<OutputTensor>& tensors, const fs::path& path,
                   const SaveSafetensorsOptions& options) {
  bool is_directory = false;
  with_file_error_context("save", path, [&] {
    if (options.float_type && !is_floating(*options.float_type))
      fail(ErrorCode::dtype_mismatch, "float_type must be a float, got ", *options.float_type);
    if (options.max_shard_bytes && *options.max_shard_bytes < 1) {
      fail(ErrorCode::invalid_argument, "max_shard_bytes must be positive, got ",
           *options.max_shard_bytes);
    }
    if (options.max_shard_bytes && get_lowercase_extension(path) == ".safetensors")
      fail(ErrorCode::invalid_argument, "with max_shard_bytes, the path must be a directory");
    for (const OutputTensor& tensor : tensors) {
      if (!tensor.value.defined())
        fail(ErrorCode::invalid_argument, "tensor '", tensor.name, "' is undefined");
    }
    is_directory = options.max_shard_bytes || !path.has_filename() || fs::is_directory(path);
  });
  is_directory ? write_directory(split_into_shards(tensors, options), path, options)
               : write_shard(tensors, path, options);
}

void save_safetensors(const NamedTensors& tensors, const fs::path& path,
                      const SaveSafetensorsOptions& options) try {
  std::vector<OutputTensor> outputs;
  for (const auto& [name, value] : tensors) outputs.emplace_back(name, value);
  write_tensors(outputs, path, options);
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace gradgraph
