#include "base/files.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <fstream>

#include "base/fail.h"
#include "base/memory.h"

namespace gradgraph {
namespace fs = std::filesystem;

std::string get_lowercase_extension(const fs::path& path) {
  const std::string name = path.filename();
  return absl::AsciiStrToLower(name.substr(std::min(name.rfind('.'), name.size())));
}

void with_file_error_context(std::string_view verb, const fs::path& path,
                             absl::FunctionRef<void()> action) {
  // Building the message can also fail to allocate.
  translate_bad_alloc([&] {
    try {
      translate_bad_alloc(action);
    } catch (const Error& error) {
      fail(error.code(), "cannot ", verb, " '", path.string(), "': ", error.what());
    } catch (const fs::filesystem_error& error) {
      fail(ErrorCode::io, "cannot ", verb, " '", path.string(), "': ", error.code().message());
    }
  });
}

void with_input_file(const fs::path& path, absl::FunctionRef<void(std::istream&)> read) {
  with_file_error_context("load", path, [&] {
    std::ifstream stream(path, std::ios::binary);
    if (!stream) fail(ErrorCode::io, std::generic_category().message(errno));
    if (fs::is_directory(path)) fail(ErrorCode::io, "it is a directory");
    read(stream);
  });
}

void require_remaining_bytes(std::istream& stream, std::int64_t count) {
  const std::streamoff position = stream.tellg();
  const std::streamoff end = stream.seekg(0, std::ios::end).tellg();
  stream.clear();
  if (position < 0 || end < 0) return;
  stream.seekg(position);
  if (end - position < count)
    fail(ErrorCode::damaged_file, "it is cut short: it has ", end - position, " of ", count,
         " bytes");
}

}  // namespace gradgraph
