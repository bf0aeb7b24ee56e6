// An archive has an entry NAME.npy for each array.

#include "training/data/npz.h"

#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>
#include <utf8_validity.h>

#include <algorithm>

#include "base/fail.h"
#include "base/files.h"
#include "graph/printing.h"
#include "training/data/npy_format.h"
#include "training/data/zip.h"

namespace gradgraph {
namespace {

constexpr std::string_view entry_suffix = ".npy";

using Entries = std::map<std::string, ZipEntry>;

Entries list_arrays(const ZipReader& archive) {
  Entries arrays;
  for (const ZipEntry& entry : archive.get_entries()) {
    // The archiver of macOS adds a file of metadata for each file.
    if (entry.name.starts_with("__MACOSX/")) continue;
    const std::string name(absl::StripSuffix(entry.name, entry_suffix));
    if (!arrays.emplace(name, entry).second)
      fail(ErrorCode::damaged_file, "it has two arrays named '", printable(name), "'");
  }
  return arrays;
}

Entries select_arrays(const Entries& arrays, const std::vector<std::string>& names) {
  Entries selected;
  for (const std::string& name : names) {
    if (const auto found = arrays.find(name); found != arrays.end()) {
      selected.insert(*found);
      continue;
    }
    constexpr std::size_t max_listed_count = 20;
    std::vector<std::string> listed;
    for (auto array = arrays.begin(); array != arrays.end() && listed.size() < max_listed_count;
         ++array)
      listed.push_back(printable(array->first));
    if (arrays.size() > max_listed_count) listed.emplace_back("...");
    fail(ErrorCode::not_found, "it has no array '", printable(name), "', only ",
         format_list(listed));
  }
  return selected;
}

void require_size_limit(const Entries& arrays, std::int64_t max_bytes) {
  std::int64_t byte_count = 0;
  for (const auto& [name, entry] : arrays) byte_count += entry.byte_count;
  if (byte_count > max_bytes) {
    fail(ErrorCode::out_of_range, "its arrays expand to ", byte_count, " bytes, over the limit of ",
         max_bytes, ": raise LoadNpzOptions::max_bytes, or save them without compression");
  }
}

Tensor read_array(ZipReader& archive, const std::string& name, const ZipEntry& entry) try {
  Tensor tensor;
  archive.read_entry(entry, [&](std::istream& stream) {
    const npy::Header header = npy::read_header(stream);
    if (header.get_byte_count() > entry.byte_count) {
      fail(ErrorCode::damaged_file, "it is cut short: it has ", entry.byte_count, " of ",
           header.get_byte_count(), " bytes");
    }
    tensor = npy::read_elements(stream, header);
  });
  return tensor;
} catch (const Error& error) {
  fail(error.code(), "array '", printable(name), "': ", error.what());
}

void validate_name(const std::string& name) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, absl::ByAnyChar("/\\"));
  if (parts[0].empty() || std::ranges::count(parts, "..") > 0 ||
      name.find('\0') != std::string::npos || !utf8_range::IsStructurallyValid(name)) {
    fail(ErrorCode::invalid_argument,
         "an array's name must be a relative path in UTF-8 without '..', got '", printable(name),
         "'");
  }
}

}  // namespace

std::map<std::string, Tensor> load_npz(const std::filesystem::path& path,
                                       const LoadNpzOptions& options) {
  return read_file(path, [&](std::istream& stream) {
    // Data other than masks and padding rarely compresses by over 100.
    constexpr std::int64_t max_ratio = 100;
    constexpr std::int64_t min_limit = std::int64_t{1} << 30;
    ZipReader archive(stream);
    Entries arrays = list_arrays(archive);
    if (!options.names.empty()) arrays = select_arrays(arrays, options.names);
    require_size_limit(arrays, options.max_bytes.value_or(std::max(
                                   min_limit, max_ratio * archive.get_archive_byte_count())));
    std::map<std::string, Tensor> tensors;
    for (const auto& [name, entry] : arrays)
      tensors.emplace(name, read_array(archive, name, entry));
    return tensors;
  });
}

void save_npz(const std::map<std::string, Tensor>& tensors, const std::filesystem::path& path,
              SaveNpzOptions options) {
  write_file_atomically(path, [&](std::ostream& stream) {
    std::vector<ZipSource> sources;
    for (const auto& [name, tensor] : tensors) {
      validate_name(name);
      sources.emplace_back(
          absl::StrCat(name, entry_suffix), npy::format_header(tensor),
          std::string_view(static_cast<const char*>(tensor.data()), tensor.byte_count()));
    }
    write_zip(stream, sources, options.compress);
  });
}

}  // namespace gradgraph
