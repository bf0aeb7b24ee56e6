// Import of frozen TensorFlow graphs. Link gradgraph::tensorflow.
#pragma once

#include <filesystem>
#include <iosfwd>

#include "interop/foreign_node.h"

namespace gradgraph {

/// An ordinary graph from a binary GraphDef whose variables are constants. Those become parameters,
/// and running statistics become state. One that is no layer's weight trains only if it is named:
/// see docs/interop.md. A node's first output has its name, and the others "name:1" and so on. The
/// outputs are the nodes without consumers.
Graph load_tensorflow(const std::filesystem::path& path, const ImportOptions& options = {});
/// The same from a stream in binary mode.
Graph load_tensorflow(std::istream& stream, const ImportOptions& options = {});

}  // namespace gradgraph
