// What the text of a cell stands for: a number, a name or neither. Not installed.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "training/data/csv/records.h"

namespace gradgraph::csv {

enum class CellKind : std::uint8_t {
  empty,
  /// With either decimal separator, or with thousands separators. Also TRUE and FALSE.
  number,
  /// A marker of a missing value, such as NA or #DIV/0!.
  missing,
  /// It only starts as a number does, like a date or 12%.
  number_like,
  name,
};

CellKind classify_cell(std::string_view text);

/// Whether the first cell of a record that is not empty is a label such as "Total".
bool is_totals_record(std::string_view record, char delimiter);

/// Whether all of `text` is a number with this decimal separator and no thousands separator.
bool is_plain_number(std::string_view text, char decimal_separator);
/// Whether `text` is a number whose integer part `separator` divides into groups of three digits.
bool is_grouped_number(std::string_view text, char separator);
/// '.' for ',', and ',' for '.'.
constexpr char get_other_separator(char separator) { return separator == '.' ? ',' : '.'; }

/// A header cell that spreadsheets and `classify_cell` take for text.
std::string encode_name(std::string_view name);
/// The inverse of `encode_name`.
std::string decode_name(const Cell& cell);

/// The start of `text` in quotes, for a message.
std::string quote_excerpt(std::string_view text);

/// Finds the decimal separator of a file from its numbers, and checks that they agree on it.
class DecimalSeparator {
 public:
  /// `evident` is the separator that the file's first rows show, in any column.
  DecimalSeparator(std::optional<char> option, std::optional<char> evident, char delimiter);

  /// A number with this separator needs no `normalize`. While that is unknown, it is NUL, which
  /// no record has.
  char get_known() const { return is_known_ ? separator_ : '\0'; }
  /// `text` with a decimal point and no thousands separators, valid until the next call. Throws if
  /// it contradicts an earlier number. `location` is only called for messages.
  std::string_view normalize(std::string_view text, absl::FunctionRef<std::string()> location);
  /// Throws if every separator so far may have separated thousands.
  void require_unambiguous() const;

 private:
  void record_separator(std::string_view text, absl::FunctionRef<std::string()> location);

  bool is_option_;
  bool is_known_;
  char separator_;
  std::optional<char> evident_;
  char delimiter_;
  /// The first number with a separator.
  std::string first_location_;
  std::string first_text_;
  std::string normalized_;
};

}  // namespace gradgraph::csv
