#include "training/data/csv/cells.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <fast_float/fast_float.h>
#include <utf8_validity.h>

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "graph/printing.h"

namespace gradgraph::csv {
namespace {

/// The encoding of Excel's plain CSV in western locales.
std::string decode_windows_1252(std::string_view bytes) {
  // These start at 0x80. Every other byte is its own code point.
  static constexpr std::array<std::string_view, 32> differences{
      "€", "?", "‚", "ƒ", "„", "…", "†", "‡", "ˆ", "‰", "Š", "‹", "Œ", "?", "Ž", "?",
      "?", "‘", "’", "“", "”", "•", "–", "—", "˜", "™", "š", "›", "œ", "?", "ž", "Ÿ"};
  std::string text;
  for (const unsigned char byte : bytes) {
    if (byte < 0x80) {
      text += static_cast<char>(byte);
    } else if (byte < 0xa0) {
      text += differences.at(byte - 0x80);
    } else {
      text += {static_cast<char>(0xc0 | byte >> 6), static_cast<char>(0x80 | (byte & 0x3f))};
    }
  }
  return text;
}

constexpr std::string_view digits = "0123456789";
/// U+2212, which Nordic locales write.
constexpr std::string_view minus_sign = "\xe2\x88\x92";

bool is_any_of(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return absl::EqualsIgnoreCase(text, word); });
}

bool is_missing_marker(std::string_view text) {
  const bool is_formula_error =
      text.starts_with('#') && (text.ends_with('!') || text.ends_with('?'));
  return (is_formula_error && !absl::StrContains(text, ' ')) ||
         is_any_of(text, {"NA", "N/A", "#N/A", "<NA>", "null", "none", "missing", "?", "-", "."});
}

/// Formulas start with =, +, - or @, and some spreadsheets skip white space before them.
bool needs_apostrophe(std::string_view name) {
  if (name.empty()) return true;
  const auto first = static_cast<unsigned char>(name[0]);
  const bool starts_as_word = absl::ascii_isalpha(first) || first == '_' || first >= 0x80;
  return !starts_as_word || classify_cell(name) != CellKind::name;
}

}  // namespace

CellKind classify_cell(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.empty()) return CellKind::empty;
  for (const char separator : {'.', ','}) {
    if (is_plain_number(text, separator) || is_grouped_number(text, separator))
      return CellKind::number;
  }
  if (is_any_of(text, {"true", "false"})) return CellKind::number;
  if (is_missing_marker(text)) return CellKind::missing;
  // The bytes are those of a minus sign, a no-break space, and the signs of euro and pound.
  const std::size_t start = text.find_first_not_of("+-.,($<> \xe2\x88\x92\xc2\xa0\x82\xac\xa3");
  return start != std::string_view::npos && absl::ascii_isdigit(text[start]) ? CellKind::number_like
                                                                             : CellKind::name;
}

bool is_totals_record(std::string_view record, char delimiter) {
  if (record[0] == '-' || absl::ascii_isdigit(record[0])) return false;
  const std::string_view label = CellCursor(record, delimiter).read_cell().text;
  return is_any_of(absl::StripSuffix(label, ":"), {"total", "totals", "grand total", "sum"});
}

bool is_plain_number(std::string_view text, char decimal_separator) {
  using fast_float::chars_format;
  const char* const end = text.data() + text.size();
  double value = 0;
  const auto result = fast_float::from_chars_advanced(
      std::to_address(text.begin()), end, value,
      fast_float::parse_options(chars_format::general | chars_format::allow_leading_plus,
                                decimal_separator));
  return result.ec != std::errc::invalid_argument && result.ptr == end;
}

bool is_grouped_number(std::string_view text, char separator) {
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  const auto count_digits = [&] { return std::min(text.find_first_not_of(digits), text.size()); };
  const std::size_t leading_count = count_digits();
  if (leading_count < 1 || leading_count > 3 || text[0] == '0') return false;
  text.remove_prefix(leading_count);
  if (!text.starts_with(separator)) return false;
  while (text.starts_with(separator)) {
    text.remove_prefix(1);
    if (count_digits() != 3) return false;
    text.remove_prefix(3);
  }
  if (text.starts_with(get_other_separator(separator))) text.remove_prefix(1);
  return count_digits() == text.size();
}

std::string encode_name(std::string_view name) {
  std::string text = absl::StrCat(needs_apostrophe(name) ? "'" : "", name);
  if (text.find_first_of(",;|\t\r\n\" ") == std::string::npos) return text;
  return absl::StrCat("\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}), "\"");
}

std::string decode_name(const Cell& cell) {
  std::string text = unquote(cell);
  if (!utf8_range::IsStructurallyValid(text)) text = decode_windows_1252(text);
  return text.starts_with('\'') && needs_apostrophe(text.substr(1)) ? text.substr(1) : text;
}

std::string quote_excerpt(std::string_view text) {
  constexpr std::size_t max_length = 40;
  std::size_t length = std::min(text.size(), max_length);
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;  // UTF-8.
  return absl::StrCat("'", printable(text.substr(0, length)), length < text.size() ? "...'" : "'");
}

DecimalSeparator::DecimalSeparator(std::optional<char> option, std::optional<char> evident,
                                   char delimiter)
    : is_option_(option.has_value()),
      is_known_(is_option_),
      separator_(option.value_or('\0')),
      evident_(evident),
      delimiter_(delimiter) {}

std::string_view DecimalSeparator::normalize(std::string_view text,
                                             absl::FunctionRef<std::string()> location) {
  normalized_ = text;
  if (text.starts_with(minus_sign)) normalized_.replace(0, minus_sign.size(), "-");
  absl::ConsumePrefix(&text, minus_sign);
  if (is_option_) {
    const char thousands_separator = get_other_separator(separator_);
    if (is_grouped_number(text, thousands_separator)) {
      std::erase(normalized_, thousands_separator);
    } else if (absl::StrContains(text, thousands_separator)) {
      fail(ErrorCode::damaged_file, location(), ": ", quote_excerpt(text),
           " is not a number with the decimal separator '", std::string(1, separator_), "'");
    }
  } else if (text.find_first_of(".,") != std::string_view::npos) {
    record_separator(text, location);
  }
  std::ranges::replace(normalized_, ',', '.');
  return normalized_;
}

void DecimalSeparator::require_unambiguous() const {
  if (is_known_ || separator_ == '\0') return;
  fail(ErrorCode::invalid_argument, first_location_, ": ", quote_excerpt(first_text_),
       " is ambiguous, since it may have a decimal separator or a thousands separator: set the "
       "CSV option decimal_separator");
}

void DecimalSeparator::record_separator(std::string_view text,
                                        absl::FunctionRef<std::string()> location) {
  const char separator = text[text.find_first_of(".,")];
  const bool is_grouped = is_grouped_number(text, separator);
  if (!is_plain_number(text, separator)) {
    if (!is_grouped) return;  // The caller reports that it is no number.
    fail(ErrorCode::invalid_argument, location(), ": ", quote_excerpt(text),
         " has thousands separators: set the CSV option decimal_separator to accept them");
  }
  if (separator_ == '\0') {
    separator_ = separator;
    first_location_ = location();
    first_text_ = text;
  } else if (separator != separator_) {
    fail(ErrorCode::invalid_argument, location(), ": ", quote_excerpt(text),
         " is ambiguous, since ", first_location_, " is ", quote_excerpt(first_text_),
         ": if one has a thousands separator, set the CSV option decimal_separator");
  }
  // Locales that group thousands with points delimit cells with semicolons.
  is_known_ |= !is_grouped || separator == evident_ || (separator == '.' && delimiter_ != ';');
}

}  // namespace gradgraph::csv
