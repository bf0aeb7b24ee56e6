// The graphs of the two model families, and their weights. A layer has the name of its module in
// transformers.
#pragma once

#include "config.h"

namespace language_model {

/// Has the placeholders "tokens" [1, time] and "position", and the "logits" [1, vocabulary] that
/// follow the last token. Its state holds the keys and values of `slot_count` tokens.
gg::Graph build_generation_graph(const Config& config, std::int64_t slot_count,
                                 gg::DType weight_dtype = gg::DType::f32, std::uint64_t seed = 0);
/// Has the placeholders "tokens" and "targets", both [batch, time], and their mean "loss".
gg::Graph build_training_graph(const Config& config, std::uint64_t seed = 0);

/// From the names of these graphs' parameters to those in the files.
gg::WeightMapping make_weight_mapping(const Config& config);
/// bf16 if the directory stores all matrices in it, and otherwise f32. It reads only headers, and
/// throws if they have far fewer weights than `config`, before memory is allocated for those.
gg::DType inspect_weights(const Config& config, const std::filesystem::path& directory);
void load_model_weights(const gg::Graph& graph, const Config& config,
                        const std::filesystem::path& directory);

/// The layers that the families share. Computation is in f32.
struct ModelBuilder {
  gg::Variable add_embedding(const std::string& name, const gg::Variable& ids,
                             std::int64_t count) const;
  gg::Variable add_dense(const std::string& name, const gg::Variable& x, std::int64_t width,
                         bool has_bias) const;
  /// From [batch, time, heads * depth] to [batch, heads, time, depth].
  gg::Variable split_heads(const gg::Variable& x) const;
  /// Causal attention, whose result is [batch, time, heads * depth].
  gg::Variable add_attention(const std::string& name, const gg::Variable& query,
                             const gg::Variable& key, const gg::Variable& value,
                             std::optional<double> scale = std::nullopt) const;

  const Config& config;
  gg::Variable tokens;
  /// [time]
  gg::Variable positions;
  /// Without a position, there is no cache.
  gg::layers::CacheOptions cache{};
  gg::DType weight_dtype = gg::DType::f32;
};

/// These return the normalized hidden states, [batch, time, width].
gg::Variable build_gpt2(const ModelBuilder& builder);
gg::Variable build_llama(const ModelBuilder& builder);

}  // namespace language_model
