// JSON, as weight files use it. Not installed.
#pragma once

#include <absl/functional/function_ref.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <span>

namespace gradgraph {

using Json = nlohmann::json;

/// The safetensors format's limit on a header. It applies to the other JSON files too.
inline constexpr std::int64_t max_json_bytes = 100'000'000;

/// `keys` lead from the root to `value`, with "" for an element of an array. An object or an array
/// is passed empty, before its contents.
using JsonVisitor = absl::FunctionRef<void(std::span<const std::string> keys, const Json& value)>;

/// Visits each value below the root, which must be an object. No tree is built, so a visitor that
/// throws stops the work at the first invalid value.
void visit_json(std::string_view text, JsonVisitor visitor);
/// The same for a file. Each error begins with "cannot load '<path>'".
void visit_json_file(const std::filesystem::path& path, JsonVisitor visitor);

/// On one line if `indent` is negative. Throws if a string is not UTF-8.
std::string format_json(const Json& value, int indent = -1);

}  // namespace gradgraph
