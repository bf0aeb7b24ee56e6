// LoRA adapters as a graph holds them. Not installed.
//
// An adapter is three named variables, so it survives saving, cloning and extraction:
// "<weight>/lora_A", "<weight>/lora_B", and a constant alpha whose name gives the weight's layout.
#pragma once

#include "weights/weight_uses.h"

namespace gradgraph {

inline constexpr std::string_view peft_config_filename = "adapter_config.json";
inline constexpr std::string_view peft_tensors_filename = "adapter_model.safetensors";

struct Adapter {
  Variable weight;
  Variable a;
  Variable b;
  Variable alpha;
  WeightLayout layout;

  std::int64_t get_rank() const { return a.shape()[0].size(); }
};

/// In the order in which they were added. Throws if a part of one is missing.
std::vector<Adapter> find_adapters(const Graph& graph);

/// The weights that are not parts of adapters.
Variables get_base_weights(const Graph& graph);

/// Whether it is a matrix, or the filter of a convolution in one group.
bool is_adaptable(const Variable& weight, const WeightUses& uses);

/// The shapes of A and B.
std::pair<Shape, Shape> get_adapter_shapes(const Shape& weight_shape, WeightLayout layout,
                                           std::int64_t rank);

/// Adds the ops of (alpha / rank) B A, in the weight's shape and the adapter's dtype.
Variable build_weight_update(const Adapter& adapter);

struct AdapterSpecification {
  std::string weight_name;
  WeightLayout layout;
  std::int64_t rank;
  double alpha;
  /// Selects PEFT's initialization for embeddings: A is zero instead of B.
  bool is_embedding = false;
};

/// The new graph of `add_lora`. With `moves_parameters`, `graph` must be discarded.
Graph add_adapters(const Graph& graph, const std::vector<AdapterSpecification>& specifications,
                   bool moves_parameters);

/// Throws now what `save_lora` would throw for this graph's adapters.
void require_peft_compatible(const Graph& graph);

std::string get_a_name(std::string_view weight_name);
std::string get_b_name(std::string_view weight_name);

}  // namespace gradgraph
