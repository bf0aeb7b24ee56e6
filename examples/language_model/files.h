// Reading the text and JSON files of a model.
#pragma once

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

namespace language_model {

using Json = nlohmann::json;

std::string read_text_file(const std::filesystem::path& path);
/// The file must hold an object.
Json read_json_file(const std::filesystem::path& path);

/// The member `key`, or null if `object` lacks it.
const Json& get_member(const Json& object, std::string_view key);

/// The member `key`, or `fallback` if that is absent or null. Throws if it has another type.
template <class T>
T get_value(const Json& object, const std::string& key, const T& fallback) {
  const Json& member = get_member(object, key);
  try {
    return member.is_null() ? fallback : member.get<T>();
  } catch (const Json::exception& error) {
    throw std::runtime_error("'" + key + "': " + error.what());
  }
}

/// Calls `parse`, and prefixes the message of any exception with `path`.
template <class Parse>
auto parse_with_context(const std::filesystem::path& path, const Parse& parse) {
  try {
    return parse();
  } catch (const std::exception& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

}  // namespace language_model
