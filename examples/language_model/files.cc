#include "files.h"

#include <cerrno>
#include <fstream>

namespace language_model {

std::string read_text_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    throw std::system_error(errno, std::generic_category(), "cannot open " + path.string());
  return parse_with_context(path,
                            [&] { return std::string(std::istreambuf_iterator<char>(file), {}); });
}

Json read_json_file(const std::filesystem::path& path) {
  const std::string text = read_text_file(path);
  // Copying and printing a value recurse through it.
  const auto check_depth = [](int depth, Json::parse_event_t, const Json&) {
    if (depth > 64) throw std::runtime_error("the JSON has over 64 levels of nesting");
    return true;
  };
  return parse_with_context(path, [&] {
    Json json = Json::parse(text, check_depth);
    if (!json.is_object()) throw std::runtime_error("expected a JSON object");
    return json;
  });
}

const Json& get_member(const Json& object, std::string_view key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

}  // namespace language_model
