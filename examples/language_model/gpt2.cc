// GPT-2: learned positions, layer norm, and one projection for queries, keys and values.

#include <cmath>

#include "model.h"

namespace language_model {

gg::Variable build_gpt2(const ModelBuilder& builder) {
  const Config& config = builder.config;
  const auto add_norm = [&](const std::string& name, const gg::Variable& x) {
    return gg::layers::layer_norm(name, x, {.epsilon = config.norm_epsilon});
  };
  const auto add_dense = [&](const std::string& name, const gg::Variable& x, std::int64_t width) {
    return builder.add_dense(name, x, width, /*has_bias=*/true);
  };

  gg::Variable x = builder.add_embedding("transformer.wte", builder.tokens, config.vocabulary_size);
  x += builder.add_embedding("transformer.wpe", builder.positions, config.context_length);
  for (int index = 0; index < config.block_count; ++index) {
    const std::string block = "transformer.h." + std::to_string(index);
    const gg::Variables projected = gg::split(
        add_dense(block + ".attn.c_attn", add_norm(block + ".ln_1", x), 3 * config.width), 3, -1);
    const double scale = (config.scales_by_depth ? 1 / std::sqrt(config.head_depth) : 1) /
                         (config.scales_by_block ? index + 1 : 1);
    const gg::Variable attended = builder.add_attention(
        block + ".attn", builder.split_heads(projected[0]), builder.split_heads(projected[1]),
        builder.split_heads(projected[2]), scale);
    x += add_dense(block + ".attn.c_proj", attended, config.width);

    const gg::Variable hidden =
        add_dense(block + ".mlp.c_fc", add_norm(block + ".ln_2", x), config.feed_forward_width);
    x += add_dense(block + ".mlp.c_proj", config.activation(hidden), config.width);
  }
  return add_norm("transformer.ln_f", x);
}

}  // namespace language_model
