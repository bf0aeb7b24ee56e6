// Tables of numbers in CSV and TSV files.
#pragma once

#include <filesystem>
#include <optional>

#include "dataset.h"

namespace gradgraph {

/// What is unset is detected. A file that allows two readings is an error that names the option.
struct CsvFormat {
  /// Comma, semicolon, tab and '|' are detected.
  std::optional<char> delimiter{};
  /// '.' or ','. If it is set, the other one may separate thousands.
  std::optional<char> decimal_separator{};
  std::optional<bool> has_header{};
  /// This many rows at the start of the file are ignored.
  std::int64_t skip_rows = 0;
  /// Whether a last row whose first cell is "Total", "Totals", "Grand Total" or "Sum" is ignored.
  std::optional<bool> has_totals_row{};
};

struct CsvOptions {
  /// Each is a name in the header, a position such as "#1" for the first column, or an inclusive
  /// range of either, such as "age..income". The default is all columns.
  std::vector<std::string> columns{};
  /// A float dtype rounds, and any other must hold each value exactly. The default is f32, but
  /// with an error for an integer that it would round.
  std::optional<DType> dtype{};
  CsvFormat format{};
};

/// A tensor of [rows, columns], from UTF-8 or UTF-16 text. Titles above the header and empty rows
/// are skipped. An empty or non-numeric cell in a chosen column is an error that gives its row and
/// column.
Tensor load_csv(const std::filesystem::path& path, const CsvOptions& options = {});

struct CsvFeed {
  Variable placeholder;
  /// As in `CsvOptions`.
  std::vector<std::string> columns{};
};

/// An example for each row. The columns of each feed get the dtype of its placeholder, and fill the
/// axes after the first in row-major order.
Dataset load_csv_dataset(const std::filesystem::path& path, const std::vector<CsvFeed>& feeds,
                         const CsvFormat& format = {});

/// Writes a row for each index of the first axis, with numbers that read back exactly. The header,
/// if any, needs a name for each column. A name that a spreadsheet would evaluate gets a leading
/// apostrophe. A path that ends in .tsv gets tabs. The file is replaced atomically.
void save_csv(const Tensor& tensor, const std::filesystem::path& path,
              const std::vector<std::string>& column_names = {});

}  // namespace gradgraph
