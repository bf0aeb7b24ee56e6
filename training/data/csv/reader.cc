// Reading CSV into tensors and data sets.

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "base/fail.h"
#include "base/files.h"
#include "base/memory.h"
#include "graph/printing.h"
#include "training/data/csv/columns.h"
#include "training/data/csv/row_parser.h"
#include "training/data/csv/tables.h"
#include "training/validation.h"

namespace gradgraph {
namespace csv {
namespace {

/// Rows of a table whose length is unknown. `realloc` moves a large block by remapping its pages,
/// and spare capacity is never touched, so the resident memory is that of the rows.
class RowBuffer {
 public:
  explicit RowBuffer(std::int64_t row_bytes) : row_bytes_(row_bytes) {}

  void append_row() {
    byte_count_ += row_bytes_;
    if (byte_count_ > capacity_) reallocate(byte_count_ + byte_count_ / 4);
  }
  std::byte* get_last_row() const { return bytes_.get() + byte_count_ - row_bytes_; }

  Tensor make_tensor(TensorType type) && {
    reallocate(byte_count_);
    void* const data = bytes_.get();
    return Tensor::from_memory(data, std::move(type), std::move(bytes_));
  }

 private:
  struct Deleter {
    void operator()(std::byte* bytes) const { std::free(bytes); }
  };

  void reallocate(std::int64_t capacity) {
    void* const bytes = std::realloc(bytes_.get(), capacity);
    if (bytes == nullptr) fail_out_of_memory();
    std::ignore = bytes_.release();
    bytes_.reset(static_cast<std::byte*>(bytes));
    capacity_ = capacity;
  }

  std::unique_ptr<std::byte, Deleter> bytes_;
  std::int64_t row_bytes_;
  std::int64_t byte_count_ = 0;
  std::int64_t capacity_ = 0;
};

/// The sizes after the first for a row of `column_count` cells. One unknown size is inferred.
std::optional<Integers> fit_row(const Shape& shape, std::int64_t column_count) {
  if (!shape.has_rank()) return Integers{column_count};
  Integers sizes;
  std::int64_t known_count = 1;
  for (int axis = 1; axis < shape.rank(); ++axis) {
    sizes.push_back(shape[axis].size());
    if (shape[axis].is_known()) known_count *= shape[axis].size();
  }
  const auto unknown_count = std::ranges::count(sizes, -1);
  if (unknown_count == 0 ? known_count != column_count
                         : unknown_count > 1 || known_count == 0 || column_count % known_count != 0)
    return std::nullopt;
  std::ranges::replace(sizes, std::int64_t{-1}, column_count / known_count);
  return sizes;
}

/// The number of columns that the first type takes, if that is known.
std::optional<std::int64_t> get_expected_column_count(const std::vector<TensorType>& types) {
  const Shape& shape = types[0].shape;
  if (!shape.has_rank()) return std::nullopt;
  if (shape.rank() == 0) return 1;
  const Shape row(std::vector(shape.dims().begin() + 1, shape.dims().end()));
  return row.is_known() ? std::optional(row.element_count()) : std::nullopt;
}

Integers choose_columns(const TensorRequest& request, const Layout& layout) {
  if (!request.selectors.empty())
    return find_columns(request.selectors, layout.names, layout.column_count);
  Integers columns;
  for (std::int64_t column = 0; column < std::ssize(layout.names); ++column) {
    const std::string& name = layout.names[column];
    if (name == request.name || name == absl::StrCat(request.name, "[", columns.size(), "]"))
      columns.push_back(column);
  }
  if (!columns.empty() && get_expected_column_count(request.types) == std::ssize(columns))
    return columns;
  columns.resize(layout.column_count - layout.first_column);
  std::iota(columns.begin(), columns.end(), layout.first_column);
  return columns;
}

/// A tensor while it is read.
class Destination {
 public:
  Destination(const TensorRequest& request, std::int64_t column_count)
      : request_(request),
        type_(choose_type(request, column_count)),
        column_count_(column_count),
        rows_(column_count * size_of(type_.dtype)) {}

  DType get_dtype() const { return type_.dtype; }
  RowBuffer& get_rows() { return rows_; }

  Tensor make_tensor(std::int64_t row_count) && {
    std::optional<Integers> sizes = fit_row(type_.shape, column_count_);
    if (sizes && type_.shape != Shape{}) {
      sizes->insert(sizes->begin(), row_count);
    } else if (row_count == 1) {
      sizes = type_.shape.sizes();
    } else {
      fail(ErrorCode::shape_mismatch, "'", printable(request_.name), "' is ", type_,
           ", and cannot take ", row_count, " rows of ", column_count_, " columns");
    }
    return std::move(rows_).make_tensor({type_.dtype, *sizes});
  }

 private:
  static TensorType choose_type(const TensorRequest& request, std::int64_t column_count) {
    for (const TensorType& type : request.types)
      if (fit_row(type.shape, column_count)) return type;
    // A vector of a fixed size may also be one row.
    if (request.types[0].shape == Shape{column_count}) return request.types[0];
    fail(ErrorCode::shape_mismatch, "'", printable(request.name), "' is ",
         absl::StrJoin(request.types, " or "), ", and cannot take rows of ", column_count,
         " columns", request.selectors.empty() ? ": choose its columns" : "");
  }

  const TensorRequest& request_;
  TensorType type_;
  std::int64_t column_count_;
  RowBuffer rows_;
};

/// A run with the position of its elements.
struct Copy {
  ColumnRun run;
  std::size_t destination_index = 0;
  std::int64_t byte_offset = 0;
};

void validate_format(const CsvFormat& format) {
  require_at_least("skip_rows", format.skip_rows, 0);
  if (const char separator = format.decimal_separator.value_or('.');
      separator != '.' && separator != ',') {
    fail(ErrorCode::invalid_argument, "decimal_separator must be '.' or ',', got ",
         quote_excerpt({&separator, 1}));
  }
  const char delimiter = format.delimiter.value_or(',');
  if (delimiter != '\t' && (!absl::ascii_isprint(delimiter) || absl::ascii_isalnum(delimiter) ||
                            std::string_view("\".+-").find(delimiter) != std::string_view::npos)) {
    fail(ErrorCode::invalid_argument,
         "delimiter must be a tab, a space or punctuation that is no quote and no part of a "
         "number, got ",
         quote_excerpt({&delimiter, 1}));
  }
}

LayoutHints make_hints(const std::vector<TensorRequest>& requests, bool is_tsv) {
  LayoutHints hints{.selectors = {}, .column_count = {}, .is_tsv = is_tsv};
  for (const TensorRequest& request : requests)
    std::ranges::copy(request.selectors, std::back_inserter(hints.selectors));
  if (requests.size() == 1 && hints.selectors.empty())
    hints.column_count = get_expected_column_count(requests[0].types);
  if (hints.column_count == 1) hints.selectors = {requests[0].name};
  return hints;
}

/// Calls `visit` with each record of the table and its number.
template <class Visit>
void for_each_table_row(RecordReader& reader, const Layout& layout, const CsvFormat& format,
                        const Visit& visit) {
  // A record with the label of totals waits here until another shows that it is not the last.
  std::string totals_record;
  std::int64_t totals_row = 0;
  while (const std::optional<std::string_view> record = reader.read_record(layout.delimiter)) {
    if (reader.get_row() < layout.first_row) continue;
    // With one column, pandas tells a missing value from an empty row by its quotes.
    if (is_empty_record(*record, layout.delimiter) &&
        (layout.column_count > 1 || *record != "\"\""))
      continue;
    if (totals_row > 0) visit(totals_record, std::exchange(totals_row, 0));
    if (format.has_totals_row != false && is_totals_record(*record, layout.delimiter)) {
      totals_record = *record;
      totals_row = reader.get_row();
    } else {
      visit(*record, reader.get_row());
    }
  }
  if (totals_row > 0 && !format.has_totals_row) {
    fail(ErrorCode::invalid_argument, "row ", totals_row,
         ", column 1: ", quote_excerpt(totals_record),
         " is ambiguous, since it may be totals or an example: set the CSV option has_totals_row");
  }
}

std::vector<Tensor> read_table(std::istream& stream, const std::vector<TensorRequest>& requests,
                               const CsvFormat& format, bool is_tsv) {
  validate_format(format);
  RecordReader reader(stream);
  const Layout layout = detect_layout(reader, format, make_hints(requests, is_tsv));
  std::vector<Destination> destinations;
  std::vector<Copy> copies;
  for (const TensorRequest& request : requests) {
    const Integers columns = choose_columns(request, layout);
    const DType dtype = destinations.emplace_back(request, std::ssize(columns)).get_dtype();
    for (std::int64_t i = 0; i < std::ssize(columns); ++i) {
      if (i == 0 || columns[i] != columns[i - 1] + 1) {
        copies.emplace_back(ColumnRun{columns[i], 0, dtype, request.refuses_rounded_integers},
                            destinations.size() - 1, i * size_of(dtype));
      }
      ++copies.back().run.column_count;
    }
  }
  std::ranges::stable_sort(copies, {}, [](const Copy& copy) { return copy.run.first_column; });

  RowParser parser(layout, format);
  std::int64_t row_count = 0;
  for_each_table_row(reader, layout, format, [&](std::string_view record, std::int64_t row) {
    parser.start_row(record, row);
    for (Destination& destination : destinations) destination.get_rows().append_row();
    for (const auto& [run, destination_index, byte_offset] : copies)
      parser.parse_run(run,
                       destinations[destination_index].get_rows().get_last_row() + byte_offset);
    parser.finish_row();
    ++row_count;
  });
  parser.finish_table();
  if (row_count == 0) fail(ErrorCode::damaged_file, "it has no rows after the header");
  std::vector<Tensor> tensors;
  for (Destination& destination : destinations)
    tensors.push_back(std::move(destination).make_tensor(row_count));
  return tensors;
}

}  // namespace

std::vector<Tensor> read_tensors(const std::filesystem::path& path,
                                 const std::vector<TensorRequest>& requests,
                                 const CsvFormat& format) {
  return read_file(path, [&](std::istream& stream) {
    return read_table(stream, requests, format, get_lowercase_extension(path) == ".tsv");
  });
}

}  // namespace csv

Tensor load_csv(const std::filesystem::path& path, const CsvOptions& options) {
  const TensorType type{options.dtype.value_or(DType::f32), Shape::unknown()};
  std::vector<csv::TensorRequest> requests;
  requests.emplace_back(options.columns, std::vector{type}, "", !options.dtype);
  return csv::read_tensors(path, requests, options.format)[0];
}

Dataset load_csv_dataset(const std::filesystem::path& path, const std::vector<CsvFeed>& feeds,
                         const CsvFormat& format) {
  std::vector<csv::TensorRequest> requests;
  for (const auto& [placeholder, columns] : feeds)
    requests.emplace_back(columns, std::vector{placeholder.type()}, placeholder.name());
  const std::vector<Tensor> tensors = csv::read_tensors(path, requests, format);
  Feeds data;
  for (std::size_t i = 0; i < feeds.size(); ++i)
    data.emplace_back(feeds[i].placeholder, tensors[i]);
  return data;
}

}  // namespace gradgraph
