// Splitting delimited text into records and cells. Not installed.
#pragma once

#include <cstdint>
#include <istream>
#include <optional>
#include <string>
#include <string_view>

namespace gradgraph::csv {

inline constexpr std::string_view utf8_byte_order_mark = "\xef\xbb\xbf";

struct Cell {
  /// Without the surrounding spaces and quotes. A quote inside quotes is still doubled.
  std::string_view text;
  bool is_quoted = false;
  /// Its opening quote is not closed, or text follows the closing one.
  bool is_malformed = false;
};

/// A cursor over the cells of one record, which has at least one.
struct CellCursor {
  /// A character must follow `record` in memory.
  CellCursor(std::string_view record, char cell_delimiter)
      : position(record.data()), end(record.data() + record.size()), delimiter(cell_delimiter) {}

  bool has_cell() const { return position <= end; }
  Cell read_cell();

  const char* position;
  const char* end;
  char delimiter;
};

/// The cell's text, with each doubled quote made single.
std::string unquote(const Cell& cell);

/// Whether every cell is empty.
bool is_empty_record(std::string_view record, char delimiter);

/// Reads UTF-8, or UTF-16 with a byte-order mark, in chunks. A record ends at LF, CRLF or CR
/// outside quotes.
class RecordReader {
 public:
  explicit RecordReader(std::istream& stream);

  /// In UTF-8, and valid until the next call. Empty at the end of the text.
  std::optional<std::string_view> read_record(char delimiter);
  /// The number of the record that was read last, from 1.
  std::int64_t get_row() const { return row_; }

  /// The text from here on stays in memory until `clear_checkpoint`, so `rewind` can return to it.
  void set_checkpoint() { checkpoint_ = {position_, row_, true}; }
  void rewind();
  void clear_checkpoint() { checkpoint_.is_set = false; }

 private:
  struct Checkpoint {
    std::size_t position = 0;
    std::int64_t row = 0;
    bool is_set = false;
  };

  void append_bytes(std::string& bytes, std::size_t count);
  void decode_utf16();
  void read_chunk();

  std::istream& stream_;
  bool is_at_end_ = false;
  bool is_utf16_ = false;
  bool is_big_endian_ = false;
  std::string undecoded_bytes_;
  std::string text_;
  std::size_t position_ = 0;
  std::int64_t row_ = 0;
  Checkpoint checkpoint_;
};

}  // namespace gradgraph::csv
