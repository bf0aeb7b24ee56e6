#include "weights/safetensors_format.h"

#include <algorithm>
#include <istream>

#include "base/fail.h"
#include "base/memory.h"
#include "weights/json.h"

namespace gradgraph {
namespace {

constexpr std::string_view metadata_key = "__metadata__";
constexpr std::int64_t length_bytes = sizeof(std::uint64_t);

/// Indexed by `DType`.
constexpr std::array<std::string_view, dtype_traits.size()> dtype_names{
    "BOOL", "I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "F16", "BF16", "F32", "F64"};

template <class... Parts>
[[noreturn]] void fail_damaged(const Parts&... parts) {
  fail(ErrorCode::damaged_file, parts...);
}

/// Builds a header from the values that `visit_json` finds.
class HeaderParser {
 public:
  HeaderParser(std::int64_t data_offset, std::int64_t data_bytes)
      : data_offset_(data_offset), data_bytes_(data_bytes) {}

  void add_value(std::span<const std::string> keys, const Json& value) {
    if (keys.size() == 1) finish_entry();
    if (keys[0] == metadata_key) return add_metadata(keys, value);
    if (keys.size() > 1) return add_field(keys[1], keys.size() == 2, value);
    pending_ = PendingEntry{.name = keys[0]};
    has_pending_entry_ = true;
    if (!value.is_object()) fail_entry("expected an object, got ", value.type_name());
  }

  FileHeader finish_header() {
    finish_entry();
    std::ranges::sort(ranges_);
    std::int64_t covered_bytes = 0;
    for (const auto& [begin, end, name] : ranges_) {
      if (begin != covered_bytes) {
        fail_damaged("tensor '", name, "' starts at data offset ", begin, ", expected ",
                     covered_bytes, ": tensors must not overlap or leave gaps");
      }
      covered_bytes = end;
    }
    if (covered_bytes != data_bytes_)
      fail_damaged("the tensors cover ", covered_bytes, " of its ", data_bytes_, " data bytes");
    return std::move(header_);
  }

 private:
  struct PendingEntry {
    std::string name;
    std::optional<std::string> dtype_name{};
    std::optional<Integers> shape{};
    std::optional<Integers> data_offsets{};
  };

  template <class... Parts>
  [[noreturn]] void fail_entry(const Parts&... parts) const {
    fail_damaged("tensor '", pending_.name, "': ", parts...);
  }

  void add_metadata(std::span<const std::string> keys, const Json& value) {
    if (keys.size() == 1 && (value.is_object() || value.is_null())) return;
    if (keys.size() == 1 || !value.is_string())
      fail_damaged(metadata_key, " must be an object of strings");
    header_.metadata[keys[1]] = value.get<std::string>();
  }

  /// `value` is the field itself if `is_start`, and otherwise lies within it.
  void add_field(const std::string& field, bool is_start, const Json& value) {
    if (field == "dtype") {
      if (!value.is_string() || pending_.dtype_name) fail_entry("dtype must be one string");
      pending_.dtype_name = value.get<std::string>();
      return;
    }
    if (field != "shape" && field != "data_offsets") return;
    std::optional<Integers>& list = field == "shape" ? pending_.shape : pending_.data_offsets;
    if (is_start && value.is_array() && !list) {
      list.emplace();
      return;
    }
    if (is_start || !list || !value.is_number_unsigned() ||
        !std::in_range<std::int64_t>(value.get<std::uint64_t>()))
      fail_entry(field, " must be one array of integers in [0, 2^63)");
    if (list->size() == max_rank) fail_entry(field, " has more than ", max_rank, " elements");
    list->push_back(value.get<std::int64_t>());
  }

  void finish_entry() {
    if (!std::exchange(has_pending_entry_, false)) return;
    if (!pending_.dtype_name || !pending_.shape || !pending_.data_offsets)
      fail_entry("it must have a dtype, a shape and data_offsets");
    const Integers& offsets = *pending_.data_offsets;
    if (offsets.size() != 2 || offsets[0] > offsets[1])
      fail_entry("data_offsets must be [begin, end], got ", format_list(offsets));
    if (offsets[1] > data_bytes_) {
      fail_entry("it ends at data offset ", offsets[1], ", but the file has ", data_bytes_,
                 " data bytes and may be truncated");
    }
    TensorEntry entry{.dtype_name = *pending_.dtype_name, .shape = {}};
    entry.offset = data_offset_ + offsets[0];
    try {
      entry.shape = *pending_.shape;
    } catch (const Error& error) {
      fail_entry(error.what());
    }
    if (const std::optional<DType> dtype = parse_safetensors_dtype(entry.dtype_name)) {
      const std::int64_t byte_count = entry.shape.element_count() * size_of(*dtype);
      if (byte_count != offsets[1] - offsets[0]) {
        fail_entry(*dtype, entry.shape, " takes ", byte_count, " bytes, but data_offsets are ",
                   format_list(offsets));
      }
    }
    const auto [inserted, is_new] = header_.entries.emplace(pending_.name, std::move(entry));
    if (!is_new) fail_entry("the name occurs twice");
    ranges_.emplace_back(offsets[0], offsets[1], inserted->first);
  }

  std::int64_t data_offset_;
  std::int64_t data_bytes_;
  FileHeader header_;
  PendingEntry pending_;
  bool has_pending_entry_ = false;
  /// The data offsets and the name of each entry.
  std::vector<std::tuple<std::int64_t, std::int64_t, std::string_view>> ranges_;
};

}  // namespace

std::optional<DType> parse_safetensors_dtype(std::string_view name) {
  const auto* found = std::ranges::find(dtype_names, name);
  if (found == dtype_names.end()) return std::nullopt;
  return static_cast<DType>(found - dtype_names.begin());
}

TensorType TensorEntry::get_type(std::string_view name) const {
  if (const std::optional<DType> dtype = parse_safetensors_dtype(dtype_name))
    return {*dtype, shape};
  fail(ErrorCode::dtype_mismatch, "tensor '", name, "' has the unsupported dtype '", dtype_name,
       "'");
}

FileHeader read_file_header(std::istream& stream, std::int64_t file_size) {
  std::array<char, length_bytes> prefix{};
  if (!stream.read(prefix.data(), length_bytes))
    fail_damaged("it is not a safetensors file: it has only ", file_size, " bytes");
  const auto length = std::bit_cast<std::uint64_t>(prefix);
  if (length > max_json_bytes) {
    const bool is_git_lfs_pointer = std::string_view(prefix.data(), length_bytes) == "version ";
    fail_damaged("it is not a safetensors file: the header length ", length,
                 " exceeds the limit of ", max_json_bytes,
                 is_git_lfs_pointer ? "; it may be a Git LFS pointer" : "");
  }
  const std::int64_t data_offset = length_bytes + static_cast<std::int64_t>(length);
  if (data_offset > file_size)
    fail_damaged("it is truncated: the header takes ", data_offset, " of its ", file_size,
                 " bytes");
  std::string text(length, ' ');
  stream.read(text.data(), std::ssize(text));
  HeaderParser parser(data_offset, file_size - data_offset);
  visit_json(text, [&](std::span<const std::string> keys, const Json& value) {
    parser.add_value(keys, value);
  });
  return parser.finish_header();
}

std::string format_file_header(const std::vector<NamedType>& tensors,
                               const SafetensorsMetadata& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  std::int64_t offset = 0;
  for (const auto& [name, type] : tensors) {
    if (name == metadata_key)
      fail(ErrorCode::invalid_argument, "the name '", name, "' is reserved");
    const std::int64_t end = offset + type.shape.element_count() * size_of(type.dtype);
    Json& entry = header[name];
    entry["dtype"] = dtype_names.at(static_cast<std::size_t>(type.dtype));
    entry["shape"] = type.shape.sizes();
    entry["data_offsets"] = Integers{std::exchange(offset, end), end};
  }
  std::string text = format_json(header);
  // Padding aligns the elements, for readers that map the file.
  text.resize(round_up(std::ssize(text), length_bytes), ' ');
  if (text.size() > max_json_bytes) {
    fail(ErrorCode::out_of_range, "the header's ", text.size(), " bytes exceed the limit of ",
         max_json_bytes);
  }
  const auto prefix = std::bit_cast<std::array<char, length_bytes>>(std::uint64_t{text.size()});
  return std::string(prefix.data(), length_bytes) + text;
}

ShardIndex load_shard_index(const std::filesystem::path& path) {
  ShardIndex index;
  visit_json_file(path, [&](std::span<const std::string> keys, const Json& value) {
    if (keys[0] != "weight_map" || (keys.size() == 1 && value.is_object())) return;
    if (keys.size() == 1 || !value.is_string())
      fail_damaged("weight_map must be an object of strings");
    const auto shard = std::filesystem::path(value.get<std::string>()).lexically_normal();
    if (shard.empty() || shard.is_absolute() || *shard.begin() == ".." ||
        shard.native().find('\0') != std::string::npos) {
      fail_damaged("the shard '", shard.string(), "' of tensor '", keys[1],
                   "' must lie within the index's directory");
    }
    index[keys[1]] = shard;
  });
  if (index.empty()) fail_damaged("cannot load '", path.string(), "': it has no weight_map");
  return index;
}

std::string format_shard_index(const ShardIndex& index, std::int64_t total_bytes) {
  Json root;
  root["metadata"]["total_size"] = total_bytes;
  root["weight_map"] = index;
  return format_json(root, 2) + '\n';
}

}  // namespace gradgraph
