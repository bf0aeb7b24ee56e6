// Converting the chosen cells of each row to elements. Not installed.
#pragma once

#include "base/error.h"
#include "training/data/csv/cells.h"
#include "training/data/csv/layout.h"

namespace gradgraph::csv {

/// Adjacent columns, which become adjacent elements of one tensor.
struct ColumnRun {
  std::int64_t first_column = 0;
  std::int64_t column_count = 0;
  DType dtype = DType::f32;
  bool refuses_rounded_integers = false;
};

/// Each error gives the row and the column.
class RowParser {
 public:
  RowParser(const Layout& layout, const CsvFormat& format);

  void start_row(std::string_view record, std::int64_t row);
  /// Runs in ascending order take one pass over the row.
  void parse_run(const ColumnRun& run, void* elements);
  /// Checks the number of cells.
  void finish_row();
  /// Checks what only all rows together decide.
  void finish_table() const { decimal_separator_.require_unambiguous(); }

 private:
  template <class T>
  void parse_elements(const ColumnRun& run, T* elements);
  template <class T>
  T parse_cell(const ColumnRun& run);
  Cell read_cell();
  std::string describe_location() const;
  [[noreturn]] void fail_in_cell(ErrorCode code, std::string_view problem) const;

  const Layout& layout_;
  DecimalSeparator decimal_separator_;
  std::string_view record_;
  CellCursor cursor_;
  std::int64_t row_ = 0;
  /// The index of the cell that is being read, or else of the next one.
  std::int64_t column_ = 0;
};

}  // namespace gradgraph::csv
