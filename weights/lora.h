// Low-rank adaptation (LoRA): a frozen weight W acts as W + (alpha / rank) B A.
//
// The functions that return a graph make a new one, as `replace_uses` does: find its variables by
// name, or among its declared outputs. They copy the weights, unless `graph` is the last handle to
// its graph (no Variable, Executor or Trainer is left), as in `g = add_lora(std::move(g), ...)`.
#pragma once

#include "weights.h"

namespace gradgraph {

struct LoraOptions {
  std::int64_t rank = 8;
  /// The default is `rank`, which makes the scale 1.
  std::optional<double> alpha{};
};

/// Adds the parameters "<weight>/lora_A" [rank, in] and "<weight>/lora_B" [out, rank] for each
/// matrix, embedding table and ungrouped convolution filter whose name matches a glob, and freezes
/// all base weights. The ops that use a weight show whether it is [in, out] or [out, in]. Results
/// are unchanged until the adapters are trained. Throws if a glob matches no such weight.
Graph add_lora(Graph graph, const std::vector<std::string>& globs, const LoraOptions& options = {});

/// The adapters' parameters. Empty if the graph has none.
Variables get_lora_parameters(const Graph& graph);

/// Adds each adapter to its weight, and removes its parameters and ops. Weights stay frozen.
/// Throws if the graph has no adapters.
Graph merge_lora(Graph graph);

struct SaveLoraOptions {
  /// The stored name of a weight is "<module>.weight", where <module> is its path in the PyTorch
  /// model, with any prefix such as "transformer.". It is not called for the adapters' parameters.
  WeightMapping mapping{};
  /// PEFT's `base_model_name_or_path`, and its `task_type` such as "CAUSAL_LM". Null if empty.
  std::string base_model{};
  std::string task_type{};
};

/// Writes PEFT's "adapter_config.json" and "adapter_model.safetensors", and creates `directory` if
/// needed. Other trainable weights, such as an unfrozen head, are saved too. Throws if an adapted
/// weight is both an embedding table and a matmul operand.
void save_lora(const Graph& graph, const std::filesystem::path& directory,
               const SaveLoraOptions& options = {});

struct LoadLoraOptions {
  /// As for saving. Aliases are tried too.
  WeightMapping mapping{};
};

/// Adds the adapters that PEFT or `save_lora` wrote to `directory`, as `add_lora` does, with their
/// values. Load the base weights first. Variants that compute something else, such as DoRA, are
/// refused.
Graph load_lora(Graph graph, const std::filesystem::path& directory,
                const LoadLoraOptions& options = {});

}  // namespace gradgraph
