#include "training/data/csv/row_parser.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>
#include <fast_float/fast_float.h>

#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "graph/convert.h"

namespace gradgraph::csv {
namespace {

template <class T>
constexpr bool is_directly_parsed = std::is_arithmetic_v<T> && !std::is_same_v<T, bool>;

/// The end of the number at `begin`. Null if there is none, or if it is out of T's range.
template <class T>
const char* parse_number(const char* begin, const char* end, char decimal_separator, T& value) {
  if constexpr (std::is_integral_v<T>) {
    const auto result = std::from_chars(begin, end, value);
    return result.ec == std::errc() ? result.ptr : nullptr;
  } else {
    const auto result = fast_float::from_chars_advanced(
        begin, end, value,
        fast_float::parse_options(fast_float::chars_format::general, decimal_separator));
    const bool is_underflow = result.ec == std::errc::result_out_of_range && value == 0;
    return result.ec == std::errc() || is_underflow ? result.ptr : nullptr;
  }
}

/// Not inlined, which keeps fast_float out of the instantiations for other dtypes.
template <class T>
[[gnu::noinline]] std::optional<T> parse_whole(std::string_view text,
                                               char decimal_separator = '.') {
  const char* const end = std::to_address(text.end());
  T value{};
  if (text.empty() ||
      parse_number(std::to_address(text.begin()), end, decimal_separator, value) != end)
    return std::nullopt;
  return value;
}

/// From this magnitude on, T lacks some integers.
template <class T>
constexpr T max_contiguous_integer =
    static_cast<T>(std::uint64_t{1} << std::numeric_limits<T>::digits);

/// `text` is a number with a decimal point. Empty if T cannot hold it.
template <class T>
std::optional<T> convert_number(std::string_view text) {
  if constexpr (std::is_floating_point_v<T>) {
    return parse_whole<T>(text);
  } else if constexpr (std::is_class_v<T>) {
    const std::optional<float> value = parse_whole<float>(text);
    if (!value || std::isinf(static_cast<float>(T(*value))) != std::isinf(*value))
      return std::nullopt;
    return T(*value);
  } else {
    if constexpr (is_directly_parsed<T>) {
      // A double would round the digits of a large integer.
      const std::size_t point = std::min(text.find('.'), text.size());
      if (point > 0 && text.find_first_not_of(".0", point) == std::string_view::npos) {
        if (const std::optional<T> value = parse_whole<T>(text.substr(0, point))) return value;
      }
    }
    const std::optional<double> value = parse_whole<double>(text);
    if (!value || std::abs(*value) >= max_contiguous_integer<double> ||
        static_cast<double>(convert<T>(*value)) != *value)
      return std::nullopt;
    return convert<T>(*value);
  }
}

template <class T>
bool may_be_rounded_integer(const ColumnRun& run, T value) {
  if constexpr (std::is_floating_point_v<T>)
    return run.refuses_rounded_integers && std::abs(value) >= max_contiguous_integer<T>;
  return false;
}

bool is_rounded_integer(std::string_view text, double value) {
  absl::ConsumePrefix(&text, "-");
  if (text.find_first_not_of("0123456789") != std::string_view::npos) return false;
  std::array<char, std::numeric_limits<double>::max_exponent10 + 1> digits{};
  const auto result = std::to_chars(digits.data(), digits.data() + digits.size(), std::abs(value),
                                    std::chars_format::fixed, 0);
  return text.substr(text.find_first_not_of('0')) != std::string_view(digits.data(), result.ptr);
}

/// Also strips no-break spaces, which come with numbers that were pasted from web pages.
std::string_view strip_spaces(std::string_view text) {
  constexpr std::string_view no_break_space = "\xc2\xa0";
  do text = absl::StripAsciiWhitespace(text);
  while (absl::ConsumePrefix(&text, no_break_space) || absl::ConsumeSuffix(&text, no_break_space));
  return text;
}

}  // namespace

RowParser::RowParser(const Layout& layout, const CsvFormat& format)
    : layout_(layout),
      decimal_separator_(format.decimal_separator, layout.evident_separator, layout.delimiter),
      cursor_("", layout.delimiter) {}

void RowParser::start_row(std::string_view record, std::int64_t row) {
  record_ = record;
  cursor_ = CellCursor(record, layout_.delimiter);
  row_ = row;
  column_ = 0;
}

void RowParser::parse_run(const ColumnRun& run, void* elements) {
  if (run.first_column < column_) start_row(record_, row_);
  for (; column_ < run.first_column; ++column_) read_cell();
  visit_dtype(run.dtype, [&]<class T>(T) { parse_elements(run, static_cast<T*>(elements)); });
}

void RowParser::finish_row() {
  for (; column_ < layout_.column_count; ++column_) read_cell();
  for (; cursor_.has_cell(); ++column_) {
    if (!read_cell().text.empty() || column_ >= layout_.max_cell_count) {
      fail_in_cell(ErrorCode::damaged_file,
                   absl::StrCat("the row has more cells than the table's ", layout_.column_count));
    }
  }
}

template <class T>
[[gnu::flatten]] void RowParser::parse_elements(const ColumnRun& run, T* elements) {
  for (const T* const last = elements + run.column_count; elements != last; ++column_) {
    if constexpr (is_directly_parsed<T>) {
      // Most cells are a number after at most a space and a quote, and parsing that also finds the
      // cell's end.
      const char delimiter = cursor_.delimiter;
      const char known = decimal_separator_.get_known();
      const char separator = known == delimiter ? '\0' : known;
      const char* const end = cursor_.end;
      const char* position = cursor_.position;
      const T* const first = elements;
      for (T value{}; elements != last && position < end;) {
        const char* start = position;
        if (*start == ' ' && delimiter != ' ') ++start;
        const bool is_quoted = *start == '"';
        const char* stop =
            parse_number(is_quoted ? start + 1 : start, end, is_quoted ? known : separator, value);
        if (stop == nullptr || (is_quoted && *stop != '"')) break;
        if (is_quoted) ++stop;
        if ((stop != end && *stop != delimiter) || may_be_rounded_integer(run, value)) break;
        *elements++ = value;
        position = stop + 1;
      }
      cursor_.position = position;
      column_ += elements - first;
      if (elements == last) return;
    }
    *elements++ = parse_cell<T>(run);
  }
}

template <class T>
[[gnu::noinline]] T RowParser::parse_cell(const ColumnRun& run) {
  std::string_view text = read_cell().text;
  if constexpr (is_directly_parsed<T>) {
    const std::optional<T> value = parse_whole<T>(text, decimal_separator_.get_known());
    if (value && !may_be_rounded_integer(run, *value)) return *value;
  }
  text = strip_spaces(text);
  if (text.empty()) fail_in_cell(ErrorCode::damaged_file, "the cell is empty");
  if constexpr (std::is_same_v<T, bool>) {
    if (absl::EqualsIgnoreCase(text, "true")) return true;
    if (absl::EqualsIgnoreCase(text, "false")) return false;
  }
  std::string_view number = decimal_separator_.normalize(text, [&] { return describe_location(); });
  if (!is_plain_number(number, '.'))
    fail_in_cell(ErrorCode::damaged_file, absl::StrCat(quote_excerpt(text), " is not a number"));
  absl::ConsumePrefix(&number, "+");
  const std::optional<T> value = convert_number<T>(number);
  if (!value) {
    decimal_separator_.require_unambiguous();
    fail_in_cell(ErrorCode::dtype_mismatch,
                 absl::StrCat(quote_excerpt(text), " does not fit ", run.dtype));
  }
  if (may_be_rounded_integer(run, *value) && is_rounded_integer(number, convert<double>(*value))) {
    fail_in_cell(ErrorCode::dtype_mismatch,
                 absl::StrCat(run.dtype, " would round the integer ", quote_excerpt(text),
                              ": set the CSV option dtype, to i64 to keep it exact"));
  }
  return *value;
}

Cell RowParser::read_cell() {
  if (!cursor_.has_cell()) {
    fail_in_cell(ErrorCode::damaged_file, absl::StrCat("the row ends after ", column_, " of ",
                                                       layout_.column_count, " cells"));
  }
  const Cell cell = cursor_.read_cell();
  if (cell.is_malformed) {
    fail_in_cell(ErrorCode::damaged_file,
                 absl::StrCat(quote_excerpt(cell.text), " does not end with its closing quote"));
  }
  return cell;
}

std::string RowParser::describe_location() const {
  const bool has_name = column_ < std::ssize(layout_.names) && !layout_.names[column_].empty();
  return absl::StrCat("row ", row_, ", column ", column_ + 1,
                      has_name ? " (" + quote_excerpt(layout_.names[column_]) + ")" : "");
}

void RowParser::fail_in_cell(ErrorCode code, std::string_view problem) const {
  fail(code, describe_location(), ": ", problem);
}

}  // namespace gradgraph::csv
