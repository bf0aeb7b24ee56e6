// The architecture that a model's config.json describes.
#pragma once

#include <gradgraph/gradgraph.h>

#include <filesystem>

namespace language_model {

namespace gg = gradgraph;

enum class Family : std::uint8_t { gpt2, llama };

struct Config {
  Family family = Family::gpt2;
  std::int64_t vocabulary_size = 0;
  std::int64_t width = 0;
  std::int64_t feed_forward_width = 0;
  std::int64_t block_count = 0;
  std::int64_t head_count = 0;
  std::int64_t key_head_count = 0;
  std::int64_t head_depth = 0;
  /// The maximum number of tokens in a sequence.
  std::int64_t context_length = 0;
  double norm_epsilon = 0;
  gg::Variable (*activation)(const gg::Input&) = nullptr;
  /// Whether the logits use the token embeddings as their weights.
  bool ties_embeddings = false;

  /// GPT-2 only: whether attention scores are divided by sqrt(head_depth), and by the block's
  /// number.
  bool scales_by_depth = true;
  bool scales_by_block = false;

  /// Llama only.
  std::vector<double> rotary_frequencies;
  bool has_projection_bias = false;
  bool has_output_bias = false;
  bool has_feed_forward_bias = false;

  /// Either may be empty.
  std::vector<int> begin_token_ids;
  std::vector<int> end_token_ids;
};

/// Reads config.json, and the token ids of generation_config.json if that exists. Throws on a
/// setting that the models here do not compute.
Config load_config(const std::filesystem::path& directory);

}  // namespace language_model
