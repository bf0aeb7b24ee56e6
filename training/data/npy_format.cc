// A file is the magic string, a version, the header's length, the header, and the elements. The
// header is a Python dictionary: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }

#include "training/data/npy_format.h"

#include <absl/strings/ascii.h>
#include <absl/strings/strip.h>

#include <array>
#include <bit>
#include <charconv>
#include <functional>

#include "base/fail.h"
#include "base/files.h"
#include "base/memory.h"
#include "executor/executor.h"
#include "graph/printing.h"
#include "ops/shaping.h"

namespace gradgraph::npy {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
/// Only headers of records, which are not read, need more than a few hundred bytes.
constexpr std::uint32_t max_header_bytes = 1 << 20;
constexpr char native_byte_order = std::endian::native == std::endian::little ? '<' : '>';

constexpr std::array<std::pair<std::string_view, DType>, 12> type_codes{{
    {"b1", DType::boolean},
    {"i1", DType::i8},
    {"i2", DType::i16},
    {"i4", DType::i32},
    {"i8", DType::i64},
    {"u1", DType::u8},
    {"u2", DType::u16},
    {"u4", DType::u32},
    {"u8", DType::u64},
    {"f2", DType::f16},
    {"f4", DType::f32},
    {"f8", DType::f64},
}};

class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : remaining_(text) {}

  Header parse() {
    std::vector<std::string_view> missing{"descr", "fortran_order", "shape"};
    expect("{");
    parse_list_until("}", [&] {
      const std::string_view key = parse_string();
      if (std::erase(missing, key) == 0) fail_here("a known key");
      expect(":");
      if (key == "descr") parse_element_type();
      if (key == "fortran_order") header_.is_fortran = parse_boolean();
      if (key == "shape") parse_shape();
    });
    if (!missing.empty()) fail(ErrorCode::damaged_file, "its header has no '", missing[0], "'");
    return header_;
  }

 private:
  [[noreturn]] void fail_here(std::string_view expected) const {
    fail(ErrorCode::damaged_file, "its header needs ", expected, " before \"",
         printable(remaining_.substr(0, 20)), "\"");
  }

  bool accept(std::string_view token) {
    remaining_ = absl::StripLeadingAsciiWhitespace(remaining_);
    return absl::ConsumePrefix(&remaining_, token);
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_here(token);
  }

  /// A comma may follow the last item.
  void parse_list_until(std::string_view end, const std::function<void()>& item) {
    while (!accept(end)) {
      item();
      if (accept(",")) continue;
      expect(end);
      return;
    }
  }

  std::string_view parse_string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = remaining_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) fail_here("a string");
    return std::exchange(remaining_, remaining_.substr(end + 1)).substr(0, end);
  }

  bool parse_boolean() {
    if (accept("True")) return true;
    expect("False");
    return false;
  }

  void parse_element_type() {
    if (accept("["))
      fail(ErrorCode::dtype_mismatch, "it holds records: save each field separately");
    const std::string_view descriptor = parse_string();
    std::string_view code = descriptor;
    if (!code.empty() && std::string_view("<>|=").find(code[0]) != std::string_view::npos) {
      header_.is_swapped = (code[0] == '<' || code[0] == '>') && code[0] != native_byte_order;
      code.remove_prefix(1);
    }
    const auto* found = std::ranges::find(type_codes, code, [](auto entry) { return entry.first; });
    if (found == type_codes.end()) {
      fail(ErrorCode::dtype_mismatch, "its elements are '", printable(descriptor.substr(0, 20)),
           "', and only booleans, integers and floats of up to 64 bits can be read");
    }
    header_.dtype = found->second;
  }

  void parse_shape() {
    expect("(");
    parse_list_until(")", [&] {
      std::int64_t size = 0;
      const auto [end, error] =
          std::from_chars(remaining_.data(), remaining_.data() + remaining_.size(), size);
      if (error != std::errc() || size < 0) fail_here("a size");
      remaining_.remove_prefix(end - remaining_.data());
      accept("L");  // Python 2 marked long integers.
      header_.sizes.push_back(size);
    });
  }

  std::string_view remaining_;
  Header header_;
};

void read_bytes(std::istream& file, void* bytes, std::int64_t count) {
  if (!file.read(static_cast<char*>(bytes), count))
    fail(ErrorCode::damaged_file, "it is cut short");
}

}  // namespace

Header read_header(std::istream& file) {
  std::string start(magic.size(), '\0');
  file.read(start.data(), std::ssize(start));
  if (start.starts_with("PK"))
    fail(ErrorCode::damaged_file, "it is an .npz archive, not a .npy file");
  if (start != magic) fail(ErrorCode::damaged_file, "it is not a .npy file");
  std::array<std::uint8_t, 2> version{};
  read_bytes(file, version.data(), 2);
  if (version[0] < 1 || version[0] > 3 || version[1] != 0) {
    fail(ErrorCode::damaged_file, "it has format version ", +version[0], ".", +version[1],
         ", and 1.0, 2.0 and 3.0 can be read");
  }
  std::array<std::uint8_t, 4> length_bytes{};
  read_bytes(file, length_bytes.data(), version[0] == 1 ? 2 : 4);
  std::uint32_t length = 0;
  for (int i = 3; i >= 0; --i) length = length << 8 | length_bytes[i];
  if (length > max_header_bytes)
    fail(ErrorCode::damaged_file, "its header has ", length, " bytes, over ", max_header_bytes);
  std::string text(length, '\0');
  read_bytes(file, text.data(), length);
  return HeaderParser(text).parse();
}

Tensor read_elements(std::istream& file, Header header) {
  if (header.is_fortran) std::ranges::reverse(header.sizes);
  const std::int64_t element_bytes = size_of(header.dtype);
  const std::int64_t byte_count = header.get_byte_count();
  require_remaining_bytes(file, byte_count);
  Tensor tensor = Tensor::uninitialized(header.sizes, header.dtype);
  const std::span bytes(static_cast<std::uint8_t*>(tensor.mutable_data()), byte_count);
  read_bytes(file, bytes.data(), byte_count);
  for (std::int64_t i = 0; header.is_swapped && i < byte_count; i += element_bytes)
    std::ranges::reverse(bytes.subspan(i, element_bytes));
  if (header.dtype == DType::boolean) {
    for (std::uint8_t& byte : bytes) byte = byte != 0 ? 1 : 0;
  }
  if (!header.is_fortran) return tensor;
  const Variable stored = Graph().placeholder("stored", tensor.dtype(), tensor.shape());
  return eval(transpose(stored), {{stored, tensor}});
}

std::string format_header(const Tensor& tensor) {
  const auto* code =
      std::ranges::find(type_codes, tensor.dtype(), [](auto entry) { return entry.second; });
  if (code == type_codes.end())
    fail(ErrorCode::dtype_mismatch, "NumPy has no ", tensor.dtype(), ": cast the tensor to f32");
  const Integers sizes = tensor.shape().sizes();
  std::string header = absl::StrCat(
      "{'descr': '", std::string(1, size_of(tensor.dtype()) == 1 ? '|' : native_byte_order),
      code->first, "', 'fortran_order': False, 'shape': (", absl::StrJoin(sizes, ", "),
      sizes.size() == 1 ? "," : "", "), }");
  // Spaces and a newline make the elements start at a multiple of 64 bytes.
  constexpr std::int64_t before_header = magic.size() + 4;
  header.resize(round_up(before_header + std::ssize(header) + 1, 64) - before_header, ' ');
  header.back() = '\n';
  const std::string version_and_length{'\1', '\0', static_cast<char>(header.size() & 0xff),
                                       static_cast<char>(header.size() >> 8)};
  return absl::StrCat(magic, version_and_length, header);
}

}  // namespace gradgraph::npy
