#include "cli/array_files.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/files.h"
#include "training/data/csv/records.h"
#include "training/data/csv/tables.h"

namespace gradgraph::cli {
namespace {

namespace fs = std::filesystem;

enum class ArrayFormat : std::uint8_t { npy, npz, table, unknown };

/// A name without an extension, such as /dev/stdout, says nothing against .npy.
ArrayFormat get_array_format(const Path& path) {
  const std::string extension = get_lowercase_extension(path);
  if (extension == ".npy" || extension.empty()) return ArrayFormat::npy;
  if (extension == ".npz") return ArrayFormat::npz;
  return extension == ".csv" || extension == ".tsv" ? ArrayFormat::table : ArrayFormat::unknown;
}

/// Spreadsheets give tab-delimited text the extension .txt.
ArrayFormat get_input_format(const Path& path) {
  return get_lowercase_extension(path) == ".txt" ? ArrayFormat::table : get_array_format(path);
}

std::string get_array_name(const Binding& binding) {
  return binding.file.names.empty() ? binding.variable.name() : binding.file.names[0];
}

Tensor read_npy(const Path& path) {
  // Shuffled batches come faster from memory than from a file, so a small array is loaded.
  constexpr std::uintmax_t min_mapped_bytes = 256 << 20;
  if (fs::is_regular_file(path) && fs::file_size(path) >= min_mapped_bytes) {
    try {
      return map_npy(path);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::invalid_argument) throw;  // Such as for Fortran order.
    }
  }
  return load_npy(path);
}

/// The indices of the outputs for each file, in their order.
std::vector<std::vector<std::size_t>> group_by_file(const std::vector<Binding>& outputs) {
  std::vector<std::vector<std::size_t>> groups;
  std::map<Path, std::size_t> group_indices;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Path& path = outputs[i].file.path;
    const auto [entry, is_new] = group_indices.emplace(
        path.has_extension() ? fs::weakly_canonical(fs::absolute(path)) : path, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(i);
  }
  return groups;
}

/// An archive or a table is replaced as a whole, which would lose its other arrays or columns.
void require_no_input(const Path& path, const Arguments& arguments) {
  for (const auto* texts : {&arguments.inputs, &arguments.labels, &arguments.targets}) {
    for (const std::string& text : *texts) {
      std::error_code ignored;
      if (fs::equivalent(path, parse_array_file(text.substr(text.find('=') + 1)).path, ignored))
        fail(ErrorCode::invalid_argument, "it is also an input, and would be replaced as a whole");
    }
  }
}

Tensor to_numpy_dtype(const Tensor& value) {
  return value.dtype() == DType::bf16 ? value.cast(DType::f32) : value;
}

}  // namespace

ArrayFile parse_array_file(const std::string& text) {
  for (std::size_t colon = text.find(':'); colon != std::string::npos;
       colon = text.find(':', colon + 1)) {
    ArrayFile file{text.substr(0, colon), {}};
    const std::string names = text.substr(colon + 1);
    const ArrayFormat format = get_input_format(file.path);
    if (format == ArrayFormat::npz) file.names = {names};
    for (csv::CellCursor cursor(names, ','); format == ArrayFormat::table && cursor.has_cell();)
      file.names.push_back(csv::unquote(cursor.read_cell()));
    if (names.empty() && !file.names.empty())
      fail(ErrorCode::invalid_argument, "'", text, "' has no names after the colon");
    if (!file.names.empty()) return file;
  }
  return {text, {}};
}

Tensor read_array(const Binding& input, const std::vector<TensorType>& table_types,
                  const CsvFormat& format) {
  const auto& [path, names] = input.file;
  switch (get_input_format(path)) {
    case ArrayFormat::npy: return read_npy(path);
    case ArrayFormat::npz: {
      LoadNpzOptions options;
      options.names = {get_array_name(input)};
      return load_npz(path, options).begin()->second;
    }
    case ArrayFormat::table: {
      std::vector<csv::TensorRequest> requests;
      requests.emplace_back(names, table_types, input.variable.name());
      return csv::read_tensors(path, requests, format)[0];
    }
    case ArrayFormat::unknown: break;
  }
  try {
    return read_npy(path);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::damaged_file) throw;
    fail(error.code(), error.what(), ", and its extension is not .npz, .csv, .tsv or .txt");
  }
}

void require_output_files(const std::vector<Binding>& outputs, const Arguments& arguments) {
  for (const Binding& output : outputs) require_writable(output.file.path);
  for (const std::vector<std::size_t>& group : group_by_file(outputs)) {
    const Path& path = outputs[group[0]].file.path;
    with_file_error_context("save", path, [&] {
      const ArrayFormat format = get_array_format(path);
      if (format == ArrayFormat::unknown)
        fail(ErrorCode::invalid_argument, "the extension must be .npy, .npz, .csv or .tsv");
      if (format != ArrayFormat::npy) return require_no_input(path, arguments);
      if (group.size() > 1 && !fs::is_other(path) && path.has_extension())
        fail(ErrorCode::invalid_argument, "it can hold one of the ", group.size(),
             " outputs: use .npz");
    });
  }
}

void write_arrays(const std::vector<Binding>& outputs, const std::vector<Tensor>& values) {
  for (const std::vector<std::size_t>& group : group_by_file(outputs)) {
    const Path& path = outputs[group[0]].file.path;
    const ArrayFormat format = get_array_format(path);
    std::map<std::string, Tensor> arrays;
    std::vector<Tensor> columns;
    std::vector<std::string> header;
    for (const std::size_t i : group) {
      const auto& [variable, file] = outputs[i];
      if (format == ArrayFormat::table) {
        columns.push_back(values[i]);
        std::ranges::copy(
            file.names.empty() ? csv::make_column_names(variable.name(), values[i]) : file.names,
            std::back_inserter(header));
      } else if (format == ArrayFormat::npy) {
        save_npy(to_numpy_dtype(values[i]), path);
      } else if (!arrays.emplace(get_array_name(outputs[i]), to_numpy_dtype(values[i])).second) {
        fail(ErrorCode::already_exists, "cannot save '", path.string(), "': two arrays are named '",
             get_array_name(outputs[i]), "'");
      }
    }
    if (format == ArrayFormat::table) csv::write_tensors(columns, path, header);
    if (format == ArrayFormat::npz) save_npz(arrays, path);
  }
}

}  // namespace gradgraph::cli
