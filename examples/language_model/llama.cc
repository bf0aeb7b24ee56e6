// Llama: rotary positions, RMS norm, grouped-query attention and a gated feed-forward layer.

#include "model.h"

namespace language_model {

gg::Variable build_llama(const ModelBuilder& builder) {
  const Config& config = builder.config;
  const gg::RotaryOptions rotary{
      .positions = builder.positions,
      .frequencies = builder.tokens.graph().constant(gg::Tensor::from(config.rotary_frequencies))};
  const auto add_norm = [&](const std::string& name, const gg::Variable& x) {
    return gg::layers::rms_norm(name, x, {.epsilon = config.norm_epsilon});
  };

  const auto add_attention = [&](const std::string& name, const gg::Variable& x) {
    const auto project = [&](const std::string& part, std::int64_t head_count) {
      return builder.split_heads(builder.add_dense(name + part, x, head_count * config.head_depth,
                                                   config.has_projection_bias));
    };
    const gg::Variable query = gg::rotary_embedding(project(".q_proj", config.head_count), rotary);
    const gg::Variable key =
        gg::rotary_embedding(project(".k_proj", config.key_head_count), rotary);
    const gg::Variable value = project(".v_proj", config.key_head_count);
    return builder.add_dense(name + ".o_proj", builder.add_attention(name, query, key, value),
                             config.width, config.has_output_bias);
  };
  const auto add_feed_forward = [&](const std::string& name, const gg::Variable& x) {
    const bool has_bias = config.has_feed_forward_bias;
    const gg::Variable gate =
        builder.add_dense(name + ".gate_proj", x, config.feed_forward_width, has_bias);
    const gg::Variable up =
        builder.add_dense(name + ".up_proj", x, config.feed_forward_width, has_bias);
    return builder.add_dense(name + ".down_proj", config.activation(gate) * up, config.width,
                             has_bias);
  };

  gg::Variable x =
      builder.add_embedding("model.embed_tokens", builder.tokens, config.vocabulary_size);
  for (int index = 0; index < config.block_count; ++index) {
    const std::string block = "model.layers." + std::to_string(index);
    x += add_attention(block + ".self_attn", add_norm(block + ".input_layernorm", x));
    x += add_feed_forward(block + ".mlp", add_norm(block + ".post_attention_layernorm", x));
  }
  return add_norm("model.norm", x);
}

}  // namespace language_model
