#include "proto/file.h"

#include "base/fail.h"
#include "base/files.h"
#include "base/memory.h"
#include "graph/graph_data.h"
#include "proto/formats.h"

namespace gradgraph {
namespace {

namespace fs = std::filesystem;

FileFormat get_file_format(const fs::path& path) {
  const std::string extension = get_lowercase_extension(path);
  if (extension == ".gg") return FileFormat::binary;
  if (extension == ".txtpb") return FileFormat::text;
  fail(ErrorCode::invalid_argument, "the extension must be .gg or .txtpb",
       extension == ".onnx" ? "; for ONNX, use load_onnx and save_onnx from <gradgraph/onnx.h>"
       : extension == ".pb" ? "; for TensorFlow, use load_tensorflow from <gradgraph/tensorflow.h>"
                            : "");
}

}  // namespace

void check_format_version(std::uint64_t version) {
  if (version == 0)
    fail(ErrorCode::damaged_file,
         "it has no format version, so it is cut short or not a gradgraph file");
  if (version > format_version) {
    fail(ErrorCode::damaged_file, "it needs a gradgraph that reads format version ", version,
         ", and this one reads up to ", format_version);
  }
}

void save(const Graph& graph, std::ostream& stream, FileFormat format) {
  const absl::ReaderMutexLock lock(GraphData::of(graph).parameters.get_mutex());
  synchronize_parameters(GraphData::of(graph));
  translate_bad_alloc(
      [&] { (format == FileFormat::binary ? write_binary : write_text)(graph, stream); });
  if (!stream.flush()) fail(ErrorCode::io, "writing failed");
}

Graph load(std::istream& stream, FileFormat format) {
  return translate_bad_alloc(
      [&] { return (format == FileFormat::binary ? read_binary : read_text)(stream); });
}

void save(const Graph& graph, const fs::path& path) {
  write_file_atomically(path,
                        [&](std::ostream& stream) { save(graph, stream, get_file_format(path)); });
}

Graph load(const fs::path& path) {
  return read_file(path, [&](std::istream& stream) {
    Graph graph = load(stream, get_file_format(path));
    if (stream.peek() != std::istream::traits_type::eof())
      fail(ErrorCode::damaged_file, "bytes follow the end of the graph");
    return graph;
  });
}

}  // namespace gradgraph
