// A .txtpb file is a schema::File in protobuf's text format, with every tensor inline.

#include <absl/strings/strip.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/text_format.h>

#include <array>
#include <istream>

#include "base/arena_message.h"
#include "base/fail.h"
#include "base/memory_headroom.h"
#include "proto/formats.h"
#include "proto/messages.h"

namespace gradgraph {
namespace {

using google::protobuf::TextFormat;

struct FirstErrorCollector : google::protobuf::io::ErrorCollector {
  void RecordError(int line, google::protobuf::io::ColumnNumber column,
                   std::string_view message) override {
    if (text.empty())
      text = absl::StrCat("line ", line + 1, ", column ", column + 1, ": ", message);
  }

  std::string text;
};

/// Protobuf reads its schema on first use. If memory ran out there, each later use would hang.
void load_schema() {
  [[maybe_unused]] static const auto* const loaded = [] {
    check_memory_headroom();
    return schema::File::descriptor();
  }();
}

}  // namespace

void write_text(const Graph& graph, std::ostream& stream) {
  load_schema();
  // The version goes last, so that a truncated file is rejected.
  ArenaMessage<schema::File> body;
  write_graph(graph, *body->mutable_graph(), nullptr);
  schema::File version;
  version.set_format_version(format_version);

  TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  stream << "# proto-file: gradgraph/graph.proto\n# proto-message: gradgraph.schema.File\n";
  google::protobuf::io::OstreamOutputStream output(&stream);
  if (!printer.Print(*body, &output) || !printer.Print(version, &output))
    fail(ErrorCode::io, "writing failed");
}

Graph read_text(std::istream& stream) {
  load_schema();
  std::string contents;
  for (std::array<char, 1 << 14> buffer{}; stream.read(buffer.data(), buffer.size()).gcount() > 0;)
    contents.append(buffer.data(), stream.gcount());
  if (stream.bad()) fail(ErrorCode::io, "reading failed");
  stream.clear();
  constexpr int max_message_depth = 100;
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  FirstErrorCollector error;
  TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(max_message_depth);
  ArenaMessage<schema::File> message;
  schema::File& file = *message;
  const std::string_view text = absl::StripPrefix(contents, byte_order_mark);
  if (!parser.ParseFromString(text, &file)) {
    // A newer format may have fields that this one lacks, and its version follows them.
    parser.AllowUnknownField(true);
    static_cast<void>(parser.ParseFromString(text, &file));
    if (file.format_version() != 0) check_format_version(file.format_version());
    fail(ErrorCode::damaged_file, error.text);
  }
  check_format_version(file.format_version());

  // The output of `protoc --decode` for a .gg file has its data in chunks.
  std::vector<Tensor> streamed;
  auto chunk = file.data().begin();
  for (const TensorType& type : list_streamed_types(file.graph())) {
    std::string bytes;
    const auto size = static_cast<std::size_t>(type.shape.element_count() * size_of(type.dtype));
    while (bytes.size() < size && chunk != file.data().end()) bytes += *chunk++;
    if (bytes.size() != size)
      fail(ErrorCode::damaged_file, "the data of a streamed ", type, " has ", bytes.size(),
           " bytes");
    Tensor tensor =
        Tensor::uninitialized(type.shape, type.dtype == DType::boolean ? DType::u8 : type.dtype);
    bytes.copy(static_cast<char*>(tensor.mutable_data()), size);
    streamed.push_back(tensor.cast(type.dtype));
  }
  return read_graph(file.graph(), streamed);
}

}  // namespace gradgraph
