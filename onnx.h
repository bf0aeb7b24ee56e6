// ONNX import and export. Link gradgraph::onnx.
#pragma once

#include <filesystem>
#include <iosfwd>

#include "interop/foreign_node.h"

namespace gradgraph {

/// An ordinary graph with the model's inputs, outputs and names. Weights become parameters, and
/// buffers become state. A tensor that the file leaves ambiguous trains only if it is named: see
/// docs/interop.md. External data must lie within the model's directory. An op or an attribute that
/// cannot be imported is an error that names it.
Graph load_onnx(const std::filesystem::path& path, const ImportOptions& options = {});
/// For a model without external data.
Graph load_onnx(std::istream& stream, const ImportOptions& options = {});

/// Exports the subgraph of the declared outputs, in inference mode. If none are
/// declared, they are the named values on which no other named value depends. The file is replaced
/// atomically.
void save_onnx(const Graph& graph, const std::filesystem::path& path);

/// The same to a stream in binary mode.
void save_onnx(const Graph& graph, std::ostream& stream);

}  // namespace gradgraph
