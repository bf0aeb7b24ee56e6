// Models, read and written by their extension.
#pragma once

#include <gradgraph/gradgraph.h>

#include "cli/commands.h"

namespace gradgraph::cli {

using Path = std::filesystem::path;

/// The model, with the values of --weights and the adapters of --adapter.
Graph load_model(const Arguments& arguments);

/// A path that ends with '/' gets the adapters in PEFT's layout. ONNX and safetensors files get
/// the weights with the adapters merged.
void save_model(const Graph& graph, const Path& path);

// These two let the command fail before it does any work.

/// Throws if `path` cannot be written.
void require_model_path(const Path& path);
/// Throws if the format of `path` cannot hold the graph.
void require_model_format(const Graph& graph, const Path& path);

}  // namespace gradgraph::cli
