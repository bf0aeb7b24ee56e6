#include "training/data/zip.h"

#define MINIZ_NO_ZLIB_COMPATIBLE_NAMES
#include <absl/cleanup/cleanup.h>
#include <miniz.h>

#include <algorithm>
#include <ctime>

#include "base/fail.h"
#include "base/memory.h"

namespace gradgraph {
namespace {

/// A match of 258 bytes takes at least two bits.
constexpr std::uint64_t max_deflate_ratio = 1032;

[[noreturn]] void fail_in_archive(mz_zip_archive& zip, ErrorCode code, std::string_view problem) {
  const mz_zip_error error = mz_zip_get_last_error(&zip);
  if (error == MZ_ZIP_ALLOC_FAILED) fail_out_of_memory();
  fail(code, problem,
       error == MZ_ZIP_NO_ERROR ? "" : absl::StrCat(" (", mz_zip_get_error_string(error), ")"));
}

std::size_t read_from_stream(void* stream, mz_uint64 offset, void* bytes, std::size_t count) {
  std::istream& input = *static_cast<std::istream*>(stream);
  input.clear();
  input.seekg(static_cast<std::streamoff>(offset));
  return input.read(static_cast<char*>(bytes), static_cast<std::streamsize>(count)).gcount();
}

std::size_t write_to_stream(void* stream, mz_uint64 /*offset*/, const void* bytes,
                            std::size_t count) {
  std::ostream& output = *static_cast<std::ostream*>(stream);
  return output.write(static_cast<const char*>(bytes), static_cast<std::streamsize>(count)) ? count
                                                                                            : 0;
}

std::size_t read_from_source(void* source, mz_uint64 offset, void* bytes, std::size_t count) {
  const auto& [name, prefix, body] = *static_cast<const ZipSource*>(source);
  return offset < prefix.size()
             ? prefix.copy(static_cast<char*>(bytes), count, offset)
             : body.copy(static_cast<char*>(bytes), count, offset - prefix.size());
}

/// Supports only `istream::read`, which decompresses straight into its argument.
class EntryBuffer final : public std::streambuf {
 public:
  explicit EntryBuffer(mz_zip_reader_extract_iter_state* iterator) : iterator_(iterator) {}

 protected:
  std::streamsize xsgetn(char* bytes, std::streamsize count) override {
    return static_cast<std::streamsize>(mz_zip_reader_extract_iter_read(iterator_, bytes, count));
  }

 private:
  mz_zip_reader_extract_iter_state* iterator_;
};

std::string get_entry_name(mz_zip_archive& zip, mz_uint index) {
  std::string name(mz_zip_reader_get_filename(&zip, index, nullptr, 0), '\0');
  name.resize(mz_zip_reader_get_filename(&zip, index, name.data(), name.size()) - 1);
  return name;
}

}  // namespace

struct ZipReader::Archive {
  Archive() = default;
  Archive(const Archive&) = delete;
  Archive& operator=(const Archive&) = delete;
  ~Archive() { mz_zip_end(&zip); }

  mz_zip_archive zip{};
};

ZipReader::ZipReader(std::istream& stream) : archive_(std::make_unique<Archive>()) {
  const std::streamoff size = stream.seekg(0, std::ios::end).tellg();
  if (size < 0) fail(ErrorCode::io, "a ZIP archive cannot be read from a pipe");
  mz_zip_archive& zip = archive_->zip;
  zip.m_pRead = read_from_stream;
  zip.m_pIO_opaque = &stream;
  if (!mz_zip_reader_init(&zip, size, MZ_ZIP_FLAG_DO_NOT_SORT_CENTRAL_DIRECTORY))
    fail_in_archive(zip, ErrorCode::damaged_file, "it is cut short, or is not a ZIP archive");
  // Entries that share their compressed bytes would exceed this.
  mz_uint64 remaining_bytes = size;
  for (mz_uint index = 0; index < mz_zip_reader_get_num_files(&zip); ++index) {
    mz_zip_archive_file_stat status;
    if (!mz_zip_reader_file_stat(&zip, index, &status))
      fail_in_archive(zip, ErrorCode::damaged_file, "its directory is corrupt");
    if (status.m_comp_size > remaining_bytes)
      fail(ErrorCode::damaged_file, "its entries overlap, or exceed its ", size, " bytes");
    remaining_bytes -= status.m_comp_size;
    if (status.m_is_supported && status.m_uncomp_size / max_deflate_ratio > status.m_comp_size) {
      fail(ErrorCode::damaged_file, "an entry of ", status.m_comp_size, " bytes cannot expand to ",
           status.m_uncomp_size);
    }
    if (!status.m_is_supported)
      fail(ErrorCode::damaged_file, "it is encrypted, or has a compression other than deflate");
    if (!status.m_is_directory)
      entries_.emplace_back(get_entry_name(zip, index), status.m_uncomp_size, index);
  }
}

ZipReader::~ZipReader() = default;

std::int64_t ZipReader::get_archive_byte_count() const {
  return static_cast<std::int64_t>(mz_zip_get_archive_size(&archive_->zip));
}

void ZipReader::read_entry(const ZipEntry& entry, absl::FunctionRef<void(std::istream&)> read) {
  mz_zip_archive& zip = archive_->zip;
  mz_zip_reader_extract_iter_state* const iterator =
      mz_zip_reader_extract_iter_new(&zip, entry.index, 0);
  if (iterator == nullptr) fail_in_archive(zip, ErrorCode::damaged_file, "its header is corrupt");
  absl::Cleanup free_iterator = [&] { mz_zip_reader_extract_iter_free(iterator); };
  EntryBuffer buffer(iterator);
  std::istream stream(&buffer);
  read(stream);
  // The decompressor only reports the end of its input when it is asked for more.
  char extra_byte = 0;
  if (buffer.sgetn(&extra_byte, 1) != 0)
    fail(ErrorCode::damaged_file, "it has bytes after its end");
  std::move(free_iterator).Cancel();
  if (!mz_zip_reader_extract_iter_free(iterator))
    fail_in_archive(zip, ErrorCode::damaged_file, "its size or checksum is wrong");
}

void write_zip(std::ostream& stream, const std::vector<ZipSource>& sources, bool compresses) {
  mz_zip_archive zip{};
  zip.m_pWrite = write_to_stream;
  zip.m_pIO_opaque = &stream;
  const absl::Cleanup end_archive = [&] { mz_zip_end(&zip); };
  // The earliest date that ZIP has. miniz converts it back to local time.
  std::tm date{};
  date.tm_year = 80;
  date.tm_mday = 1;
  date.tm_isdst = -1;
  const std::time_t time = std::mktime(&date);
  bool succeeds = mz_zip_writer_init(&zip, 0);
  for (const ZipSource& source : sources) {
    succeeds = succeeds &&
               mz_zip_writer_add_read_buf_callback(
                   &zip, source.name.c_str(), read_from_source, const_cast<ZipSource*>(&source),
                   source.prefix.size() + source.body.size(), &time, nullptr, 0,
                   compresses ? MZ_DEFAULT_LEVEL : MZ_NO_COMPRESSION, nullptr, 0, nullptr, 0);
  }
  if (!succeeds || !mz_zip_writer_finalize_archive(&zip))
    fail_in_archive(zip, ErrorCode::io, "writing the archive failed");
}

}  // namespace gradgraph
