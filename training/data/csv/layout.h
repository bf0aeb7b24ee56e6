// Detecting the delimiter, the header and the extent of a table from its first rows. Not installed.
#pragma once

#include "training/data/csv.h"
#include "training/data/csv/records.h"

namespace gradgraph::csv {

/// What the caller expects. It only decides between readings that the file allows.
struct LayoutHints {
  /// As in `CsvOptions::columns`.
  std::vector<std::string> selectors;
  std::optional<std::int64_t> column_count;
  bool is_tsv = false;
};

struct Layout {
  char delimiter = ',';
  /// One for each column, or none without a header.
  std::vector<std::string> names;
  /// The columns before this index are an empty margin.
  std::int64_t first_column = 0;
  std::int64_t column_count = 0;
  /// A row may have empty cells after the columns, up to this total.
  std::int64_t max_cell_count = 0;
  /// The number of the first row after the titles and the header.
  std::int64_t first_row = 0;
  /// The decimal separator, if the first rows prove one and not the other.
  std::optional<char> evident_separator;
};

/// Leaves `reader` at or before the first row. Throws if the file has no rows or is ambiguous.
Layout detect_layout(RecordReader& reader, const CsvFormat& format, const LayoutHints& hints);

}  // namespace gradgraph::csv
