// Writing tensors as CSV.

#include <algorithm>
#include <array>
#include <charconv>

#include "base/fail.h"
#include "base/files.h"
#include "graph/convert.h"
#include "training/data/csv/cells.h"
#include "training/data/csv/tables.h"

namespace gradgraph {
namespace csv {
namespace {

std::int64_t count_rows(const Tensor& tensor) {
  return tensor.shape().rank() == 0 ? 1 : tensor.shape()[0].size();
}

std::int64_t count_columns(const Tensor& tensor) {
  std::int64_t count = 1;
  for (int axis = 1; axis < tensor.shape().rank(); ++axis) count *= tensor.shape()[axis].size();
  return count;
}

/// The shortest text that reads back as `value`. A float never looks like an integer.
template <class T>
void append_number(std::string& text, T value) {
  using Printed = std::conditional_t<std::is_class_v<T>, float,
                                     std::conditional_t<std::is_same_v<T, bool>, int, T>>;
  std::array<char, 32> digits;
  const std::string_view number(
      digits.data(),
      std::to_chars(digits.data(), digits.data() + digits.size(), static_cast<Printed>(value)).ptr);
  text += number == "-nan" ? "nan" : number;
  const auto is_integral = [](char character) {
    return character == '-' || (character >= '0' && character <= '9');
  };
  if (std::is_floating_point_v<Printed> && std::ranges::all_of(number, is_integral)) text += ".0";
}

std::string format_header(const std::vector<std::string>& names, char delimiter) {
  std::string header;
  for (const std::string& name : names) header += encode_name(name) + delimiter;
  header.back() = '\n';
  // Without the mark, Excel decodes the names in a legacy code page.
  const bool is_ascii = std::ranges::all_of(header, [](unsigned char byte) { return byte < 0x80; });
  return is_ascii ? header : absl::StrCat(utf8_byte_order_mark, header);
}

void validate_table(const std::vector<Tensor>& tensors, const std::vector<std::string>& names) {
  std::int64_t column_count = 0;
  for (const Tensor& tensor : tensors) {
    if (count_rows(tensor) != count_rows(tensors[0])) {
      fail(ErrorCode::shape_mismatch, "the columns of a table must have one length, got ",
           tensors[0].type(), " and ", tensor.type());
    }
    if (count_columns(tensor) == 0)
      fail(ErrorCode::shape_mismatch, tensor.type(), " has no columns");
    column_count += count_columns(tensor);
  }
  if (!names.empty() && std::ssize(names) != column_count) {
    fail(ErrorCode::invalid_argument, "there are ", column_count, " columns but ", names.size(),
         " names for them");
  }
}

}  // namespace

std::vector<std::string> make_column_names(const std::string& name, const Tensor& tensor) {
  const std::int64_t count = count_columns(tensor);
  if (count == 1) return {name};
  std::vector<std::string> names;
  for (std::int64_t i = 0; i < count; ++i) names.push_back(absl::StrCat(name, "[", i, "]"));
  return names;
}

void write_tensors(const std::vector<Tensor>& tensors, const std::filesystem::path& path,
                   const std::vector<std::string>& column_names) {
  write_file_atomically(path, [&](std::ostream& file) {
    validate_table(tensors, column_names);
    constexpr std::size_t chunk_bytes = 64 << 10;
    const char delimiter = get_lowercase_extension(path) == ".tsv" ? '\t' : ',';
    const std::int64_t row_count = count_rows(tensors[0]);
    Integers column_counts;
    for (const Tensor& tensor : tensors) column_counts.push_back(count_columns(tensor));
    std::string text = column_names.empty() ? "" : format_header(column_names, delimiter);
    for (std::int64_t row = 0; row < row_count && file; ++row) {
      for (std::size_t i = 0; i < tensors.size(); ++i) {
        visit_dtype(tensors[i].dtype(), [&]<class T>(T) {
          const T* const elements = static_cast<const T*>(tensors[i].data());
          for (const T value : std::span(elements + row * column_counts[i], column_counts[i])) {
            append_number(text, value);
            text += delimiter;
          }
        });
      }
      text.back() = '\n';
      if (text.size() < chunk_bytes) continue;
      file << text;
      text.clear();
    }
    file << text;
  });
}

}  // namespace csv

void save_csv(const Tensor& tensor, const std::filesystem::path& path,
              const std::vector<std::string>& column_names) {
  csv::write_tensors({tensor}, path, column_names);
}

}  // namespace gradgraph
