// ZIP archives on standard streams. Not installed.
#pragma once

#include <absl/functional/function_ref.h>

#include <istream>
#include <memory>
#include <string>
#include <vector>

namespace gradgraph {

struct ZipEntry {
  std::string name;
  /// After decompression.
  std::int64_t byte_count = 0;
  std::uint32_t index = 0;
};

class ZipReader {
 public:
  /// `stream` must be seekable. Throws if entries overlap, or have impossible sizes.
  explicit ZipReader(std::istream& stream);
  ~ZipReader();
  ZipReader(const ZipReader&) = delete;
  ZipReader& operator=(const ZipReader&) = delete;

  std::int64_t get_archive_byte_count() const;
  /// Without directories.
  const std::vector<ZipEntry>& get_entries() const { return entries_; }
  /// `read` gets the entry's bytes. Throws unless it reads them all, and their checksum is right.
  void read_entry(const ZipEntry& entry, absl::FunctionRef<void(std::istream&)> read);

 private:
  struct Archive;

  std::unique_ptr<Archive> archive_;
  std::vector<ZipEntry> entries_;
};

/// An entry to write, whose bytes are `prefix` and then `body`.
struct ZipSource {
  std::string name;
  std::string prefix;
  std::string_view body;
};

/// Writes sequentially, with ZIP64 where sizes need it. Equal entries give equal bytes.
void write_zip(std::ostream& stream, const std::vector<ZipSource>& sources, bool compresses);

}  // namespace gradgraph
