#include "weights/json.h"

#include "base/fail.h"
#include "base/files.h"

namespace gradgraph {
namespace {

constexpr std::size_t max_json_depth = 32;

/// The library's message without its prefix. It quotes the last token, which can have any length.
std::string_view get_reason(const Json::exception& error) {
  constexpr std::size_t max_reason_length = 200;
  const std::string_view message = error.what();
  return message.substr(message.find(' ') + 1, max_reason_length);
}

class KeyTracker final : public nlohmann::json_sax<Json> {
 public:
  explicit KeyTracker(JsonVisitor visitor) : visitor_(visitor) {}

  bool null() override { return visit(nullptr); }
  bool boolean(bool value) override { return visit(value); }
  bool number_integer(number_integer_t value) override { return visit(value); }
  bool number_unsigned(number_unsigned_t value) override { return visit(value); }
  bool number_float(number_float_t value, const string_t&) override { return visit(value); }
  bool string(string_t& value) override { return visit(value); }
  bool binary(binary_t&) override { return true; }
  bool start_object(std::size_t) override { return enter_container(empty_object_); }
  bool start_array(std::size_t) override { return enter_container(empty_array_); }
  bool end_object() override { return exit_container(); }
  bool end_array() override { return exit_container(); }

  bool key(string_t& name) override {
    keys_.back() = name;
    return true;
  }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    fail(ErrorCode::damaged_file, "invalid JSON: ", get_reason(error));
  }

 private:
  bool visit(const Json& value) {
    if (!keys_.empty())
      visitor_(keys_, value);
    else if (!value.is_object())
      fail(ErrorCode::damaged_file, "expected a JSON object, got ", value.type_name());
    return true;
  }

  bool enter_container(const Json& container) {
    if (keys_.size() == max_json_depth)
      fail(ErrorCode::damaged_file, "the JSON is nested more than ", max_json_depth,
           " levels deep");
    visit(container);
    keys_.emplace_back();
    return true;
  }

  bool exit_container() {
    keys_.pop_back();
    return true;
  }

  JsonVisitor visitor_;
  std::vector<std::string> keys_;
  const Json empty_object_ = Json::object();
  const Json empty_array_ = Json::array();
};

}  // namespace

void visit_json(std::string_view text, JsonVisitor visitor) {
  KeyTracker tracker(visitor);
  Json::sax_parse(text, &tracker);
}

void visit_json_file(const std::filesystem::path& path, JsonVisitor visitor) {
  with_input_file(path, [&](std::istream& stream) {
    const auto size = static_cast<std::int64_t>(std::filesystem::file_size(path));
    if (size > max_json_bytes)
      fail(ErrorCode::damaged_file, "its ", size, " bytes exceed the limit of ", max_json_bytes);
    std::string text(size, ' ');
    stream.read(text.data(), size);
    visit_json(text, visitor);
  });
}

std::string format_json(const Json& value, int indent) {
  try {
    return value.dump(indent);
  } catch (const Json::type_error& error) {
    fail(ErrorCode::invalid_argument, "names and metadata must be UTF-8: ", get_reason(error));
  }
}

}  // namespace gradgraph
