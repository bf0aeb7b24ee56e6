// Saving and loading graphs, with the values of their parameters.
#pragma once

#include <filesystem>
#include <iosfwd>

#include "../graph/graph.h"

namespace gradgraph {

enum class FileFormat : std::uint8_t {
  binary,  ///< .gg: any size, with checksums.
  text,    ///< .txtpb: for reading and editing small graphs.
};

/// The extension, .gg or .txtpb, gives the format. The file is replaced atomically, and
/// equal graphs give equal bytes.
void save(const Graph& graph, const std::filesystem::path& path);
Graph load(const std::filesystem::path& path);

/// The streams must be in binary mode. A binary load stops at the graph's last byte.
void save(const Graph& graph, std::ostream& stream, FileFormat format = FileFormat::binary);
Graph load(std::istream& stream, FileFormat format = FileFormat::binary);

}  // namespace gradgraph
