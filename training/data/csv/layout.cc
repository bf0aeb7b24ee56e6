// A row is skipped only if it cannot be a row of the table. In doubt it is read as one, so that
// its cells are reported.

#include "training/data/csv/layout.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/fail.h"
#include "training/data/csv/cells.h"
#include "training/data/csv/columns.h"

namespace gradgraph::csv {
namespace {

struct Row {
  std::int64_t number = 0;
  std::string text;
  std::vector<CellKind> kinds;

  std::int64_t get_width() const { return std::ssize(kinds); }
  std::int64_t count_cells(CellKind kind) const { return std::ranges::count(kinds, kind); }
  bool has_number() const { return count_cells(CellKind::number) > 0; }
  bool is_filled(std::int64_t column) const {
    return column < get_width() && kinds[column] != CellKind::empty;
  }
  std::int64_t find_first_filled() const {
    std::int64_t column = 0;
    while (column < get_width() && !is_filled(column)) ++column;
    return column;
  }
  std::int64_t get_filled_width() const {
    std::int64_t width = get_width();
    while (width > 0 && !is_filled(width - 1)) --width;
    return width;
  }
};

/// The first rows that are not empty, split at one delimiter.
struct Sample {
  char delimiter = ',';
  std::vector<Row> rows;
  /// The most common width of the rows that have a number.
  std::int64_t width = 0;

  bool is_typical(const Row& row) const { return row.get_width() == width && row.has_number(); }
};

std::vector<Row> read_first_rows(RecordReader& reader, char delimiter) {
  // Enough for a long preamble. Wide rows end the sample sooner, and so do endless empty ones.
  constexpr std::size_t max_row_count = 200;
  constexpr std::size_t min_row_count = 3;
  constexpr std::size_t max_bytes = 256 << 10;
  constexpr std::size_t max_empty_bytes = 16 << 20;
  std::vector<Row> rows;
  std::size_t byte_count = 0;
  std::size_t empty_byte_count = 0;
  reader.rewind();
  try {
    while (rows.size() < (byte_count < max_bytes ? max_row_count : min_row_count) &&
           empty_byte_count < max_empty_bytes) {
      const std::optional<std::string_view> record = reader.read_record(delimiter);
      if (!record) break;
      if (is_empty_record(*record, delimiter)) {
        empty_byte_count += record->size() + 1;
        continue;
      }
      byte_count += record->size();
      Row& row = rows.emplace_back(reader.get_row(), std::string(*record));
      for (CellCursor cursor(row.text, delimiter); cursor.has_cell();)
        row.kinds.push_back(classify_cell(cursor.read_cell().text));
    }
  } catch (const Error& error) {
    // With the right delimiter, reading the table reaches the same error.
    if (rows.empty() || error.code() != ErrorCode::damaged_file) throw;
  }
  return rows;
}

Sample read_sample(RecordReader& reader, char delimiter) {
  Sample sample{delimiter, read_first_rows(reader, delimiter)};
  std::map<std::int64_t, std::int64_t> row_counts;
  std::int64_t max_row_count = 0;
  for (const Row& row : sample.rows) {
    if (max_row_count == 0) sample.width = row.get_width();
    if (row.has_number() && ++row_counts[row.get_width()] >= max_row_count) {
      max_row_count = row_counts[row.get_width()];
      sample.width = row.get_width();
    }
  }
  return sample;
}

/// The rows of one width with their header, then their numbers, then the width.
std::array<std::int64_t, 3> score_delimiter(const Sample& sample) {
  std::int64_t row_count = 0;
  std::int64_t number_count = 0;
  for (std::size_t i = 0; i < sample.rows.size(); ++i) {
    if (!sample.is_typical(sample.rows[i])) continue;
    const bool follows_header =
        row_count == 0 && i > 0 && sample.rows[i - 1].get_width() == sample.width;
    row_count += follows_header ? 2 : 1;
    number_count += sample.rows[i].count_cells(CellKind::number);
  }
  return {row_count, number_count, sample.width};
}

/// Whether a sample that was split at commas is one column with numbers such as 1,5 or 1,234.
bool is_one_column(const Sample& sample, const CsvFormat& format, const LayoutHints& hints) {
  const auto first = std::ranges::find_if(sample.rows, &Row::has_number);
  const std::span body(first, sample.rows.end());
  const auto split_row =
      std::ranges::find_if(body, [](const Row& row) { return row.get_width() > 1; });
  const bool has_heading = first != sample.rows.begin();
  if (split_row == body.end() || (has_heading && first[-1].get_width() > 1) ||
      !std::ranges::all_of(body, [](const Row& row) {
        return classify_cell(row.text) == CellKind::number &&
               row.get_filled_width() == row.get_width();
      }))
    return false;
  if (hints.is_tsv || format.decimal_separator == ',') return true;
  if (has_heading && (hints.column_count == 1 || has_column_name(hints.selectors))) return true;
  const auto is_grouped = [](const Row& row) { return is_grouped_number(row.text, ','); };
  const auto has_leading_zero = [](const Row& row) {
    const std::size_t zero = row.text.find(",0");
    return zero != std::string::npos && absl::ascii_isdigit(row.text[zero + 2]);
  };
  if (hints.column_count == sample.width ||
      !(has_heading || std::ranges::all_of(body, is_grouped) ||
        std::ranges::any_of(body, has_leading_zero)))
    return false;
  fail(ErrorCode::invalid_argument, "row ", split_row->number,
       ", column 1: ", quote_excerpt(split_row->text),
       " is ambiguous, since it may be one number or several: set the CSV option delimiter to ',' "
       "for several, or to ';' for one");
}

Sample detect_delimiter(RecordReader& reader, const CsvFormat& format, const LayoutHints& hints) {
  Sample best = read_sample(reader, ',');
  // A later one wins a tie, since commas are also common within cells.
  for (const char delimiter : {'|', ';', '\t'}) {
    if (std::ranges::none_of(
            best.rows, [&](const Row& row) { return absl::StrContains(row.text, delimiter); }))
      continue;
    Sample sample = read_sample(reader, delimiter);
    const auto score = score_delimiter(sample);
    const auto best_score = score_delimiter(best);
    const bool is_tie = score[0] > 0 && score[0] == best_score[0] && score[1] == best_score[1];
    if (sample.width > 1 && (is_tie || score > best_score)) best = std::move(sample);
  }
  if (best.delimiter == ',' && is_one_column(best, format, hints)) return read_sample(reader, '\t');
  return best;
}

/// Skips the rows of `skip_rows` and Excel's "sep=;" line, and returns that line's delimiter.
std::optional<char> skip_first_rows(RecordReader& reader, const CsvFormat& format) {
  reader.set_checkpoint();
  std::string_view line = reader.read_record(',').value_or("");
  if (line.size() > 2 && line.starts_with('"') && line.ends_with('"'))
    line = line.substr(1, line.size() - 2);
  std::optional<char> declared;
  if (absl::StartsWithIgnoreCase(line, "sep=") && line.size() > 4 &&
      absl::StrContains(",;\t|: ", line[4]) &&
      line.find_first_not_of(line[4], 4) == std::string_view::npos)
    declared = line[4];
  if (!declared) reader.rewind();
  reader.clear_checkpoint();
  while (reader.get_row() < format.skip_rows &&
         reader.read_record(format.delimiter.value_or(declared.value_or(',')))) {
  }
  return declared;
}

std::vector<std::string> read_names(const Row& row, char delimiter) {
  std::vector<std::string> names;
  // NumPy's savetxt writes the header as a comment.
  CellCursor cursor(std::string_view(row.text).substr(row.text.starts_with("# ") ? 2 : 0),
                    delimiter);
  while (cursor.has_cell()) names.push_back(decode_name(cursor.read_cell()));
  return names;
}

struct TableStart {
  /// An index into the sample's rows.
  std::size_t index = 0;
  bool is_header = false;
};

class TableFinder {
 public:
  explicit TableFinder(const Sample& sample) : sample_(sample), rows_(sample.rows) {
    std::vector<std::int16_t> number_counts(sample.width);
    std::vector<std::int16_t> filled_counts(sample.width);
    int row_count = 0;
    for (const Row& row : rows_) {
      if (!sample.is_typical(row)) continue;
      ++row_count;
      for (std::int64_t column = 0; column < sample.width; ++column) {
        number_counts[column] += row.kinds[column] == CellKind::number ? 1 : 0;
        filled_counts[column] += row.is_filled(column) ? 1 : 0;
      }
    }
    for (const int count : number_counts) is_numeric_.push_back(2 * count >= row_count);
    for (const int count : filled_counts) is_used_.push_back(2 * count >= row_count);
  }

  TableStart find_start(std::optional<bool> has_header,
                        const std::vector<std::string>& selectors) const {
    if (has_header == false) return {skip_titles(false), false};
    const std::size_t index = find_header_candidate(has_header.has_value());
    if (has_column_name(selectors)) {
      if (has_columns(index, selectors)) return {index, true};
      for (std::size_t i = 0; i < rows_.size(); ++i)
        if (has_columns(i, selectors)) return {i, true};
    }
    if (has_header || is_header(index)) return {index, true};
    require_no_header(index);
    return {index, false};
  }

 private:
  /// The first column in which most rows have a number and this row has one of `kinds`.
  std::optional<std::int64_t> find_numeric_column(const Row& row,
                                                  std::initializer_list<CellKind> kinds) const {
    for (std::int64_t column = 0; column < std::min(row.get_width(), sample_.width); ++column)
      if (is_numeric_[column] && std::ranges::count(kinds, row.kinds[column]) > 0) return column;
    return std::nullopt;
  }

  bool is_header(std::size_t index) const {
    return find_numeric_column(rows_[index], {CellKind::name}) &&
           !find_numeric_column(rows_[index], {CellKind::number, CellKind::missing});
  }

  /// Whether it spans the table. The first column may lack a name, as the index of pandas does.
  bool is_full(const Row& row) const {
    for (std::int64_t column = 1; column < sample_.width; ++column)
      if (is_used_[column] && !row.is_filled(column)) return false;
    return row.get_filled_width() <= sample_.width;
  }

  bool has_columns(std::size_t index, const std::vector<std::string>& selectors) const try {
    find_columns(selectors, read_names(rows_[index], sample_.delimiter), rows_[index].get_width());
    return true;
  } catch (const Error&) {
    return false;
  }

  /// Without a header below it, a title must be a comment, or one name where a number belongs.
  std::size_t skip_titles(bool has_header) const {
    const auto is_title = [&](const Row& row) {
      const bool is_one_cell = row.count_cells(CellKind::empty) == row.get_width() - 1;
      if (is_full(row) || row.count_cells(CellKind::name) == 0) return false;
      return row.text.starts_with("# ") ||
             (is_one_cell && (has_header || find_numeric_column(row, {CellKind::name})));
    };
    std::size_t index = 0;
    while (index + 1 < rows_.size() && is_title(rows_[index])) ++index;
    return index;
  }

  std::size_t find_header_candidate(bool has_header) const {
    const auto precedes_gap = [&](std::size_t i) {
      return i + 1 < rows_.size() && rows_[i + 1].number > rows_[i].number + 1;
    };
    // A title spans a narrow table too. It is told from a header by what separates the two.
    std::optional<std::size_t> header;
    bool is_separated = true;
    for (std::size_t i = 0; i < rows_.size(); ++i) {
      if (is_full(rows_[i])) {
        if (!is_header(i)) break;
        if (!header || (is_separated && !precedes_gap(i))) {
          header = i;
          is_separated = false;
        }
      }
      if (header && rows_[i].has_number()) break;
      is_separated = is_separated || precedes_gap(i) || rows_[i].text.starts_with("# ");
    }
    return header ? *header : skip_titles(has_header);
  }

  /// Whether it is 0,1,2,... above fractions only, as pandas writes columns without names.
  bool is_numbered_header(std::size_t index) const {
    const std::vector<std::string> cells = read_names(rows_[index], sample_.delimiter);
    for (std::size_t column = 0; column < cells.size(); ++column)
      if (cells[column] != std::to_string(column)) return false;
    constexpr std::size_t min_row_count = 3;
    return cells.size() > 1 && rows_.size() > index + min_row_count &&
           std::ranges::all_of(std::span(rows_).subspan(index + 1), [&](const Row& row) {
             return std::ranges::all_of(read_names(row, sample_.delimiter), [](const auto& cell) {
               return cell.find_first_of(".,e") != std::string::npos;
             });
           });
  }

  void require_no_header(std::size_t index) const {
    const Row& row = rows_[index];
    if (const auto column = find_numeric_column(row, {CellKind::name})) {
      fail(ErrorCode::damaged_file, "row ", row.number, ", column ", *column + 1, ": ",
           quote_excerpt(read_names(row, sample_.delimiter)[*column]),
           " is not a number. If the row is a header or a title, set the CSV option has_header or "
           "skip_rows");
    }
    if (is_numbered_header(index)) {
      fail(ErrorCode::invalid_argument, "row ", row.number, ", column 1: ", quote_excerpt(row.text),
           " is ambiguous, since it may be a header or numbers: set the CSV option has_header");
    }
  }

  const Sample& sample_;
  const std::vector<Row>& rows_;
  /// For each column, whether at least half of the typical rows have a number there, or any text.
  std::vector<bool> is_numeric_;
  std::vector<bool> is_used_;
};

std::optional<char> find_evident_separator(std::span<const Row> rows, char delimiter) {
  // Between commas, a quoted "1,5" in another column may as well be a list.
  if (delimiter == ',') return std::nullopt;
  std::optional<char> evident;
  for (const Row& row : rows) {
    for (CellCursor cursor(row.text, delimiter); cursor.has_cell();) {
      const std::string_view text = cursor.read_cell().text;
      const std::size_t index = text.find_first_of(".,");
      if (index == std::string_view::npos || !is_plain_number(text, text[index]) ||
          is_grouped_number(text, text[index]))
        continue;
      if (evident && evident != text[index]) return std::nullopt;
      evident = text[index];
    }
  }
  return evident;
}

}  // namespace

Layout detect_layout(RecordReader& reader, const CsvFormat& format, const LayoutHints& hints) {
  const std::optional<char> declared = skip_first_rows(reader, format);
  const std::optional<char> delimiter = format.delimiter ? format.delimiter : declared;
  reader.set_checkpoint();
  const Sample sample =
      delimiter ? read_sample(reader, *delimiter) : detect_delimiter(reader, format, hints);
  reader.rewind();
  reader.clear_checkpoint();
  if (sample.rows.empty()) fail(ErrorCode::damaged_file, "it has no rows");

  const TableStart start = TableFinder(sample).find_start(format.has_header, hints.selectors);
  const std::span rows = std::span(sample.rows).subspan(start.index);
  Layout layout;
  layout.delimiter = sample.delimiter;
  layout.first_column = rows[0].get_width();
  for (const Row& row : rows) {
    layout.first_column = std::min(layout.first_column, row.find_first_filled());
    layout.column_count = std::max(layout.column_count, row.get_filled_width());
  }
  layout.column_count = std::clamp<std::int64_t>(layout.column_count, 1, rows[0].get_width());
  layout.first_column = std::min(layout.first_column, layout.column_count - 1);
  layout.max_cell_count = std::max(rows[0].get_width(), sample.width);
  const std::size_t skipped_count = start.index + (start.is_header ? 1 : 0);
  layout.first_row = skipped_count == 0 ? 1 : sample.rows[skipped_count - 1].number + 1;
  layout.evident_separator =
      find_evident_separator(rows.subspan(start.is_header ? 1 : 0), sample.delimiter);
  if (start.is_header) {
    layout.names = read_names(rows[0], sample.delimiter);
    layout.names.resize(layout.column_count);
  }
  return layout;
}

}  // namespace gradgraph::csv
