// The defaults are those of transformers, which omits some members that have them.

#include "config.h"

#include <cmath>
#include <numbers>

#include "files.h"

namespace language_model {
namespace {

std::int64_t get_size(const Json& json, const std::string& key, std::int64_t fallback) {
  constexpr std::int64_t max_size = 1 << 24;
  const Json& member = get_member(json, key);
  if (member.is_null()) return fallback;
  if (!member.is_number_integer() || member < 1 || member > max_size)
    throw std::runtime_error("'" + key + "' must be an integer from 1 to 2^24, not " +
                             member.dump());
  return member;
}

double get_positive(const Json& json, const std::string& key, std::optional<double> fallback = {}) {
  const double value = get_value(json, key, fallback.value_or(0));
  if (value <= 0)
    throw std::runtime_error("'" + key + "' must be positive, not " + get_member(json, key).dump());
  return value;
}

void require_multiple(const std::string& name, std::int64_t value, std::int64_t divisor) {
  if (value % divisor != 0)
    throw std::runtime_error(name + " must be a multiple of " + std::to_string(divisor) + ", not " +
                             std::to_string(value));
}

decltype(Config::activation) get_activation(const std::string& name) {
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast")
    return gg::gelu_tanh;
  if (name == "gelu") return gg::gelu;
  if (name == "silu" || name == "swish") return gg::silu;
  if (name == "relu") return gg::relu;
  throw std::runtime_error("the activation '" + name + "' is not supported");
}

/// Llama 3 divides low frequencies by `factor`, keeps high ones, and interpolates between them.
double scale_llama3_frequency(double frequency, const Json& rope, const Config& config) {
  const double context =
      get_positive(rope, "original_max_position_embeddings", config.context_length);
  const double cycle_count = context * frequency / (2 * std::numbers::pi);
  const double low = get_positive(rope, "low_freq_factor");
  const double high = get_positive(rope, "high_freq_factor");
  return std::lerp(frequency / get_positive(rope, "factor"), frequency,
                   std::clamp((cycle_count - low) / (high - low), 0.0, 1.0));
}

std::vector<double> compute_rotary_frequencies(const Json& json, const Config& config) {
  // transformers 5 writes "rope_parameters", which also holds the base.
  const Json& scaling = get_member(json, "rope_scaling");
  const Json& rope = scaling.is_null() ? get_member(json, "rope_parameters") : scaling;
  const auto type = get_value(rope, "rope_type", get_value<std::string>(rope, "type", "default"));
  // Dynamic scaling starts only beyond the context length.
  if (type != "default" && type != "dynamic" && type != "linear" && type != "llama3")
    throw std::runtime_error("the rope_type '" + type + "' is not supported");
  if (get_value(rope, "partial_rotary_factor", get_value(json, "partial_rotary_factor", 1.0)) != 1)
    throw std::runtime_error("partial_rotary_factor is not supported");
  const double base = get_positive(rope, "rope_theta", get_positive(json, "rope_theta", 10000));
  std::vector<double> frequencies;
  for (std::int64_t i = 0; i < config.head_depth; i += 2) {
    double frequency =
        std::pow(base, -static_cast<double>(i) / static_cast<double>(config.head_depth));
    if (type == "linear") frequency /= get_positive(rope, "factor");
    if (type == "llama3") frequency = scale_llama3_frequency(frequency, rope, config);
    frequencies.push_back(frequency);
  }
  return frequencies;
}

Config parse_gpt2(const Json& json) {
  Config config;
  config.vocabulary_size = get_size(json, "vocab_size", 50257);
  config.width = get_size(json, "n_embd", 768);
  config.feed_forward_width = get_size(json, "n_inner", 4 * config.width);
  config.block_count = get_size(json, "n_layer", 12);
  config.key_head_count = config.head_count = get_size(json, "n_head", 12);
  require_multiple("n_embd", config.width, config.head_count);
  config.head_depth = config.width / config.head_count;
  config.context_length = get_size(json, "n_positions", 1024);
  config.norm_epsilon = get_value(json, "layer_norm_epsilon", 1e-5);
  config.activation =
      get_activation(get_value<std::string>(json, "activation_function", "gelu_new"));
  config.ties_embeddings = get_value(json, "tie_word_embeddings", true);
  config.scales_by_depth = get_value(json, "scale_attn_weights", true);
  config.scales_by_block = get_value(json, "scale_attn_by_inverse_layer_idx", false);
  return config;
}

Config parse_llama(const Json& json, const std::string& type) {
  Config config;
  config.family = Family::llama;
  config.vocabulary_size = get_size(json, "vocab_size", 32000);
  config.width = get_size(json, "hidden_size", 4096);
  config.feed_forward_width = get_size(json, "intermediate_size", 11008);
  config.block_count = get_size(json, "num_hidden_layers", 32);
  config.head_count = get_size(json, "num_attention_heads", 32);
  config.key_head_count = get_size(json, "num_key_value_heads", config.head_count);
  require_multiple("num_attention_heads", config.head_count, config.key_head_count);
  config.head_depth = get_size(json, "head_dim", config.width / config.head_count);
  require_multiple("head_dim", config.head_depth, 2);
  config.context_length = get_size(json, "max_position_embeddings", 2048);
  config.norm_epsilon = get_value(json, "rms_norm_eps", 1e-6);
  config.activation = get_activation(get_value<std::string>(json, "hidden_act", "silu"));
  config.ties_embeddings = get_value(json, "tie_word_embeddings", false);
  config.rotary_frequencies = compute_rotary_frequencies(json, config);
  config.has_output_bias = type == "llama" && get_value(json, "attention_bias", false);
  config.has_projection_bias = type == "qwen2" || config.has_output_bias;
  config.has_feed_forward_bias = type == "llama" && get_value(json, "mlp_bias", false);
  // A sliding window changes nothing in a sequence that fits it.
  if (type == "mistral" || get_value(json, "use_sliding_window", false))
    config.context_length =
        std::min(config.context_length, get_size(json, "sliding_window", config.context_length));
  return config;
}

/// Each member is one id or a list of them. An absent one changes nothing.
void parse_token_ids(const Json& json, Config& config) {
  const auto parse = [&](const std::string& key, std::vector<int>& ids) {
    const Json& member = get_member(json, key);
    ids = member.is_number() ? std::vector{member.get<int>()} : get_value(json, key, ids);
  };
  parse("bos_token_id", config.begin_token_ids);
  parse("eos_token_id", config.end_token_ids);
}

}  // namespace

Config load_config(const std::filesystem::path& directory) {
  const Json json = read_json_file(directory / "config.json");
  Config config = parse_with_context(directory / "config.json", [&] {
    const auto type = get_value<std::string>(json, "model_type", "");
    if (type != "gpt2" && type != "llama" && type != "mistral" && type != "qwen2")
      throw std::runtime_error("the model_type '" + type +
                               "' is none of gpt2, llama, mistral and qwen2");
    Config parsed = type == "gpt2" ? parse_gpt2(json) : parse_llama(json, type);
    parse_token_ids(json, parsed);
    return parsed;
  });
  if (const auto path = directory / "generation_config.json"; std::filesystem::exists(path)) {
    const Json generation = read_json_file(path);
    parse_with_context(path, [&] { parse_token_ids(generation, config); });
  }
  return config;
}

}  // namespace language_model
