// A .gg file is one schema::File, written and read a field at a time. So it can exceed protobuf's
// 2 GiB, and tensor data is copied directly between the stream and the tensors.

#include <absl/crc/crc32c.h>
#include <google/protobuf/io/coded_stream.h>

#include <bit>
#include <istream>
#include <ostream>

#include "base/arena_message.h"
#include "base/fail.h"
#include "base/files.h"
#include "proto/formats.h"
#include "proto/messages.h"

namespace gradgraph {
namespace {

static_assert(std::endian::native == std::endian::little);

using google::protobuf::io::CodedOutputStream;

constexpr std::int64_t max_chunk_bytes = 16 << 20;
/// Small enough to still be in cache when its checksum is taken.
constexpr std::int64_t block_bytes = 256 << 10;

constexpr std::uint64_t make_varint_tag(int field) {
  return static_cast<std::uint64_t>(field) << 3;
}
constexpr std::uint64_t make_bytes_tag(int field) { return make_varint_tag(field) | 2; }

std::string serialize_checksum_field(absl::crc32c_t checksum) {
  schema::File file;
  file.set_graph_checksum(static_cast<std::uint32_t>(checksum));
  return file.SerializeAsString();
}

std::string serialize_closing_field(std::span<const Tensor> tensors, absl::crc32c_t checksum) {
  ArenaMessage<schema::File> file;
  schema::Closing& closing = *file->mutable_closing();
  closing.set_tensor_count(tensors.size());
  for (const Tensor& tensor : tensors)
    closing.set_data_bytes(closing.data_bytes() + tensor.byte_count());
  closing.set_checksum(static_cast<std::uint32_t>(checksum));
  return file->SerializeAsString();
}

class Writer {
 public:
  explicit Writer(std::ostream& stream) : stream_(stream) {}

  absl::crc32c_t checksum() const { return checksum_; }

  void write(std::string_view bytes) {
    for (std::size_t offset = 0; offset < bytes.size(); offset += block_bytes) {
      const std::string_view block = bytes.substr(offset, block_bytes);
      checksum_ = absl::ExtendCrc32c(checksum_, block);
      if (!stream_.write(&block.front(), std::ssize(block))) fail(ErrorCode::io, "writing failed");
    }
  }

  void write_chunk(std::string_view bytes) {
    std::array<std::uint8_t, 20> header{};
    const std::uint8_t* end = CodedOutputStream::WriteVarint64ToArray(
        bytes.size(), CodedOutputStream::WriteVarint64ToArray(
                          make_bytes_tag(schema::File::kDataFieldNumber), header.data()));
    write({reinterpret_cast<const char*>(header.data()),
           static_cast<std::size_t>(end - header.data())});
    write(bytes);
  }

 private:
  std::ostream& stream_;
  absl::crc32c_t checksum_{0};
};

class Reader {
 public:
  explicit Reader(std::istream& stream) : stream_(stream) {}

  absl::crc32c_t checksum() const { return checksum_; }

  void read(char* bytes, std::int64_t count) {
    for (std::int64_t offset = 0; offset < count; offset += block_bytes) {
      const std::int64_t size = std::min(block_bytes, count - offset);
      if (!stream_.read(bytes + offset, size))
        stream_.bad() ? fail(ErrorCode::io, "reading failed")
                      : fail(ErrorCode::damaged_file, "it ends too early");
      checksum_ = absl::ExtendCrc32c(checksum_, {bytes + offset, static_cast<std::size_t>(size)});
    }
  }

  /// Grows with what has been read, so that a corrupt `size` cannot cause a large allocation.
  std::string read_string(std::uint64_t size) {
    std::string bytes;
    while (bytes.size() < size) {
      const std::size_t offset = bytes.size();
      bytes.resize(std::min<std::uint64_t>(size, offset + block_bytes));
      read(bytes.data() + offset, static_cast<std::int64_t>(bytes.size() - offset));
    }
    return bytes;
  }

  /// The value of a varint field, or the length of a field of bytes.
  std::uint64_t read_field(std::uint64_t tag, std::string_view what) {
    if (read_varint() != tag)
      fail(ErrorCode::damaged_file, "expected ", what,
           ", so it is damaged or not a gradgraph file");
    return read_varint();
  }

  void expect(std::string_view bytes, std::string_view what) {
    if (read_string(bytes.size()) != bytes)
      fail(ErrorCode::damaged_file, "the checksum of ", what, " does not match, so it is damaged");
  }

 private:
  std::uint64_t read_varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<std::uint8_t>(read_string(1)[0]);
      value |= static_cast<std::uint64_t>(byte & 0x7f) << shift;
      if (byte < 0x80) return value;
    }
    fail(ErrorCode::damaged_file, "unterminated varint, so it is damaged or not a gradgraph file");
  }

  std::istream& stream_;
  absl::crc32c_t checksum_{0};
};

Tensor read_streamed(Reader& reader, const TensorType& type) {
  Tensor tensor = Tensor::uninitialized(type.shape, type.dtype);
  const std::span bytes(static_cast<char*>(tensor.mutable_data()), tensor.byte_count());
  for (std::size_t offset = 0; offset < bytes.size();) {
    const std::uint64_t size =
        reader.read_field(make_bytes_tag(schema::File::kDataFieldNumber), "tensor data");
    if (size > bytes.size() - offset)
      fail(ErrorCode::damaged_file, "a chunk is larger than its tensor, so it is damaged");
    reader.read(bytes.data() + offset, static_cast<std::int64_t>(size));
    offset += size;
  }
  if (type.dtype == DType::boolean &&
      std::ranges::any_of(bytes, [](char byte) { return (byte & ~1) != 0; })) {
    fail(ErrorCode::damaged_file, "a bool is neither 0 nor 1");
  }
  return tensor;
}

}  // namespace

void write_binary(const Graph& graph, std::ostream& stream) {
  ArenaMessage<schema::File> message;
  schema::File& file = *message;
  file.set_format_version(format_version);
  std::vector<Tensor> tensors;
  write_graph(graph, *file.mutable_graph(), &tensors);
  std::string head;
  if (!file.SerializeToString(&head))
    fail(ErrorCode::out_of_range, "the graph's nodes take over 2 GiB");

  Writer writer(stream);
  writer.write(head);
  writer.write(serialize_checksum_field(writer.checksum()));
  for (const Tensor& tensor : tensors) {
    const std::string_view bytes(static_cast<const char*>(tensor.data()), tensor.byte_count());
    for (std::size_t offset = 0; offset < bytes.size(); offset += max_chunk_bytes)
      writer.write_chunk(bytes.substr(offset, max_chunk_bytes));
  }
  writer.write(serialize_closing_field(tensors, writer.checksum()));
}

Graph read_binary(std::istream& stream) {
  Reader reader(stream);
  check_format_version(reader.read_field(make_varint_tag(schema::File::kFormatVersionFieldNumber),
                                         "a format version"));
  const std::string bytes = reader.read_string(
      reader.read_field(make_bytes_tag(schema::File::kGraphFieldNumber), "a graph"));
  reader.expect(serialize_checksum_field(reader.checksum()), "the graph");
  ArenaMessage<schema::Graph> message;
  if (!message->ParseFromString(bytes))
    fail(ErrorCode::damaged_file, "the graph is not a valid message");

  std::vector<Tensor> tensors;
  for (const TensorType& type : list_streamed_types(*message)) {
    // The check costs a seek, so small tensors skip it.
    if (const std::int64_t size = type.shape.element_count() * size_of(type.dtype);
        size > block_bytes)
      require_remaining_bytes(stream, size);
    tensors.push_back(read_streamed(reader, type));
  }
  reader.expect(serialize_closing_field(tensors, reader.checksum()), "the tensors");
  return read_graph(*message, tensors);
}

}  // namespace gradgraph
