#include "cli/models.h"

#include <sstream>

#include "base/fail.h"
#include "base/files.h"
#include "cli/pending_save.h"
#include "onnx.h"
#include "tensorflow.h"
#include "weights/adapters.h"

namespace gradgraph::cli {
namespace {

bool is_native_format(const Path& path) {
  const std::string extension = get_lowercase_extension(path);
  return extension == ".gg" || extension == ".txtpb";
}

bool is_adapter_directory(const Path& path) { return path.native().ends_with('/'); }

Graph load_graph(const Path& path, const ImportOptions& options) {
  wait_for_pending_save(path);
  const std::string extension = get_lowercase_extension(path);
  if (extension == ".onnx") return load_onnx(path, options);
  if (extension == ".pb") return load_tensorflow(path, options);
  if (!is_native_format(path)) {
    fail(ErrorCode::invalid_argument, "cannot load '", path.string(),
         "': the extension must be .gg, .txtpb, .onnx or .pb",
         extension == ".safetensors" ? "; this file has no graph, so pass it to --weights" : "");
  }
  return load(path);
}

/// Each text is PREFIX=STORED_PREFIX, which gives an alias to the names that start with PREFIX.
WeightMapping make_prefix_mapping(const std::vector<std::string>& texts) {
  return [&texts](const std::string& name) {
    StoredWeight stored{name};
    for (const std::string& text : texts) {
      const std::size_t length = text.find('=');
      if (name.starts_with(text.substr(0, length)))
        stored.aliases.push_back(text.substr(length + 1) + name.substr(length));
    }
    return stored;
  };
}

}  // namespace

Graph load_model(const Arguments& arguments) {
  ImportOptions options{.follow_run_mode = arguments.follow_run_mode};
  for (const std::string& binding : arguments.inputs)
    options.fed_inputs.push_back(binding.substr(0, binding.find('=')));
  Graph graph = load_graph(arguments.model, options);
  const WeightMapping mapping = make_prefix_mapping(arguments.weight_prefixes);
  if (arguments.weights) {
    load_weights(graph, *arguments.weights,
                 {mapping, arguments.allow_unexpected, arguments.allow_missing});
  }
  if (arguments.adapter) return load_lora(std::move(graph), *arguments.adapter, {mapping});
  return graph;
}

void save_model(const Graph& graph, const Path& path) {
  if (is_adapter_directory(path)) return save_lora(graph, path);
  if (is_native_format(path)) return save(graph, path);
  const Graph merged = get_lora_parameters(graph).empty() ? graph : merge_lora(graph);
  get_lowercase_extension(path) == ".onnx" ? save_onnx(merged, path) : save_weights(merged, path);
}

void require_model_path(const Path& path) {
  if (is_adapter_directory(path)) {
    const Path directory = path.parent_path();
    return require_writable(std::filesystem::exists(directory) ? path / peft_tensors_filename
                                                               : directory);
  }
  const std::string extension = get_lowercase_extension(path);
  if (!is_native_format(path) && extension != ".onnx" && extension != ".safetensors") {
    fail(ErrorCode::invalid_argument, "cannot save '", path.string(),
         "': the extension must be .gg, .txtpb, .onnx or .safetensors; a directory for adapters "
         "must end with '/'");
  }
  require_writable(path);
}

void require_model_format(const Graph& graph, const Path& path) {
  if (is_adapter_directory(path)) {
    with_file_error_context("save", path, [&] { require_peft_compatible(graph); });
  } else if (get_lowercase_extension(path) == ".onnx") {
    std::ostringstream stream;
    save_onnx(graph, stream);
  }
}

}  // namespace gradgraph::cli
