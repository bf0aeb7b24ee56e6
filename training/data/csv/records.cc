#include "training/data/csv/records.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cstring>
#include <locale>
#include <utility>

#include "base/fail.h"

namespace gradgraph::csv {
namespace {

/// Half of a small L2 cache.
constexpr std::size_t chunk_bytes = 128 << 10;
/// Bounds the memory that an unclosed quote or a file without line breaks can take.
constexpr std::size_t max_record_bytes = 64 << 20;

bool is_padding(char character, char delimiter) {
  return (character == ' ' || character == '\t') && character != delimiter;
}

/// `position` follows an opening quote. Returns `end` if there is no closing one.
const char* find_closing_quote(const char* position, const char* end) {
  while (true) {
    position = std::find(position, end, '"');
    if (end - position < 2 || position[1] != '"') return position;
    position += 2;
  }
}

/// The first NUL, or line break outside quotes. `end` points to a NUL.
const char* find_record_end(const char* begin, const char* end, char delimiter) {
  const char* const first = begin + std::strcspn(begin, "\r\n\"");
  if (*first != '"') return first;
  // An even number of quotes leaves none open, unless one is stray, and then a cell is malformed.
  const char* const line_end = first + std::strcspn(first, "\r\n");
  std::uint8_t quote_count = 0;
  for (const char character : std::string_view(first, line_end))
    quote_count += character == '"' ? 1 : 0;
  if (quote_count % 2 == 0) return line_end;
  for (const char* position = first;; ++position) {
    position += std::strcspn(position, "\r\n\"");
    if (*position != '"') return position;
    // A quote inside a cell, as in 5" disk, is an ordinary character.
    const char* cell_start = position;
    while (cell_start != begin && is_padding(cell_start[-1], delimiter)) --cell_start;
    if (cell_start != begin && cell_start[-1] != delimiter) continue;
    const char* const closing_quote = find_closing_quote(position + 1, end);
    position = std::find(position, closing_quote, '\0');
    if (*position == '\0') return position;
  }
}

}  // namespace

Cell CellCursor::read_cell() {
  const char* first = position;
  while (first != end && is_padding(*first, delimiter)) ++first;
  Cell cell{.text = {}, .is_quoted = first != end && *first == '"'};
  const char* const closing_quote = cell.is_quoted ? find_closing_quote(first + 1, end) : first;
  const char* last = std::find(closing_quote, end, delimiter);
  position = last + 1;
  while (last != first && is_padding(last[-1], delimiter)) --last;
  cell.is_malformed = cell.is_quoted && (closing_quote == end || last != closing_quote + 1);
  const bool has_quotes = cell.is_quoted && !cell.is_malformed;
  cell.text =
      has_quotes ? std::string_view(first + 1, closing_quote) : std::string_view(first, last);
  return cell;
}

std::string unquote(const Cell& cell) {
  return cell.is_quoted ? absl::StrReplaceAll(cell.text, {{"\"\"", "\""}}) : std::string(cell.text);
}

bool is_empty_record(std::string_view record, char delimiter) {
  const auto is_syntax = [&](char character) {
    return character == delimiter || character == '"' || is_padding(character, delimiter);
  };
  return std::ranges::all_of(record, is_syntax) && std::ranges::count(record, '"') % 2 == 0;
}

RecordReader::RecordReader(std::istream& stream) : stream_(stream) {
  append_bytes(text_, utf8_byte_order_mark.size());
  if (text_ == utf8_byte_order_mark) text_.clear();
  is_big_endian_ = text_.starts_with("\xfe\xff");
  is_utf16_ = is_big_endian_ || text_.starts_with("\xff\xfe");
  if (is_utf16_) undecoded_bytes_ = std::exchange(text_, "").substr(2);
}

std::optional<std::string_view> RecordReader::read_record(char delimiter) {
  while (true) {
    const char* const begin = text_.data() + position_;
    const char* const end = text_.data() + text_.size();
    const char* const stop = find_record_end(begin, end, delimiter);
    if (std::cmp_greater(stop - begin, max_record_bytes)) {
      fail(ErrorCode::damaged_file, "row ", row_ + 1, " has an unclosed quote, or more than ",
           max_record_bytes, " bytes");
    }
    if (end - stop < 2 && !is_at_end_) {  // An LF may follow a CR.
      read_chunk();
      continue;
    }
    if (begin == end) return std::nullopt;
    if (stop != end && *stop == '\0') {
      fail(ErrorCode::damaged_file, "row ", row_ + 1,
           " has a NUL byte: the file must be text in UTF-8, or in UTF-16 with a byte-order mark");
    }
    ++row_;
    position_ += stop - begin + (stop == end ? 0 : stop[0] == '\r' && stop[1] == '\n' ? 2 : 1);
    return std::string_view(begin, stop);
  }
}

void RecordReader::rewind() {
  position_ = checkpoint_.position;
  row_ = checkpoint_.row;
}

void RecordReader::append_bytes(std::string& bytes, std::size_t count) {
  const std::size_t size = bytes.size();
  bytes.resize(size + count);
  stream_.read(bytes.data() + size, static_cast<std::streamsize>(count));
  bytes.resize(size + stream_.gcount());
  if (stream_.bad()) fail(ErrorCode::io, "reading failed after row ", row_);
  is_at_end_ = stream_.eof();
}

void RecordReader::decode_utf16() {
  std::u16string units(undecoded_bytes_.size() / 2, u'\0');
  const auto* bytes = reinterpret_cast<const std::uint8_t*>(undecoded_bytes_.data());
  const int high_index = is_big_endian_ ? 0 : 1;
  for (std::size_t i = 0; i < units.size(); ++i)
    units[i] = bytes[2 * i + high_index] << 8 | bytes[2 * i + 1 - high_index];
  std::u8string decoded(3 * units.size(), u8'\0');
  std::mbstate_t state{};
  const char16_t* next_unit = nullptr;
  char8_t* decoded_end = nullptr;
  const auto result =
      std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic())
          .out(state, units.data(), units.data() + units.size(), next_unit, decoded.data(),
               decoded.data() + decoded.size(), decoded_end);
  text_.append(reinterpret_cast<const char*>(decoded.data()), decoded_end - decoded.data());
  undecoded_bytes_.erase(0, 2 * (next_unit - units.data()));
  if (result == std::codecvt_base::error || (is_at_end_ && !undecoded_bytes_.empty())) {
    is_at_end_ = false;  // So that reading again fails again.
    fail(ErrorCode::damaged_file, "it has invalid UTF-16 after row ", row_);
  }
}

void RecordReader::read_chunk() {
  if (!checkpoint_.is_set) text_.erase(0, std::exchange(position_, 0));
  // A long record is scanned again after each chunk, so the chunks double.
  const std::size_t count = std::max(chunk_bytes, text_.size() - position_);
  append_bytes(is_utf16_ ? undecoded_bytes_ : text_, count);
  if (is_utf16_) decode_utf16();
}

}  // namespace gradgraph::csv
