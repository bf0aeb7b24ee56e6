// File reading and atomic file writing. Not installed.
#pragma once

#include <absl/functional/function_ref.h>

#include <filesystem>
#include <istream>
#include <optional>

namespace gradgraph {

/// The file name from its last '.' on, such as ".csv". Empty if it has none.
std::string get_lowercase_extension(const std::filesystem::path& path);

/// Runs `action`, and prefixes each of its errors with "cannot <verb> '<path>'".
void with_file_error_context(std::string_view verb, const std::filesystem::path& path,
                             absl::FunctionRef<void()> action);

/// Each error begins with "cannot save '<path>'". The old file stays intact until the new one is
/// complete.
void write_file_atomically(const std::filesystem::path& path,
                           absl::FunctionRef<void(std::ostream&)> write);

/// Throws now what `write_file_atomically` would throw for the path's type or permissions.
void require_writable(const std::filesystem::path& path);

/// Each error begins with "cannot load '<path>'".
void with_input_file(const std::filesystem::path& path,
                     absl::FunctionRef<void(std::istream&)> read);

/// The same for a function that returns what it has read.
template <class Read>
auto read_file(const std::filesystem::path& path, const Read& read) {
  std::optional<std::invoke_result_t<Read, std::istream&>> result;
  with_input_file(path, [&](std::istream& stream) { result.emplace(read(stream)); });
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the call above sets it or throws.
  return *std::move(result);
}

/// Throws if a seekable `stream` has fewer than `count` bytes left, so that a corrupt size
/// allocates nothing. On a pipe, memory is reserved for the size but touched only as bytes arrive.
void require_remaining_bytes(std::istream& stream, std::int64_t count);

}  // namespace gradgraph
