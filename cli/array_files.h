// Files of arrays, read and written by their extension.
#pragma once

#include "cli/models.h"

namespace gradgraph::cli {

/// FILE, or FILE:NAMES for a format that has names.
struct ArrayFile {
  Path path;
  /// The columns of a table, or the one array of an archive. Empty for the default.
  std::vector<std::string> names;
};

struct Binding {
  Variable variable;
  ArrayFile file;
};

ArrayFile parse_array_file(const std::string& text);

/// A table gets the first of `table_types` that fits its columns. Other arrays keep their types.
Tensor read_array(const Binding& input, const std::vector<TensorType>& table_types,
                  const CsvFormat& format);

/// Throws now if the files cannot be written, or if that would lose an output or an input.
void require_output_files(const std::vector<Binding>& outputs, const Arguments& arguments);
/// Outputs with one path share an archive or a table.
void write_arrays(const std::vector<Binding>& outputs, const std::vector<Tensor>& values);

}  // namespace gradgraph::cli
