#include "model.h"

#include <cmath>

namespace language_model {
namespace {

std::string get_token_table_name(const Config& config) {
  return config.family == Family::gpt2 ? "transformer.wte/table" : "model.embed_tokens/table";
}

gg::Variable build_hidden_states(const ModelBuilder& builder) {
  return builder.config.family == Family::gpt2 ? build_gpt2(builder) : build_llama(builder);
}

gg::Variable add_logits(const ModelBuilder& builder, const gg::Variable& hidden) {
  const Config& config = builder.config;
  if (!config.ties_embeddings)
    return builder.add_dense("lm_head", hidden, config.vocabulary_size, /*has_bias=*/false);
  const gg::Variable table = hidden.graph()[get_token_table_name(config)];
  return gg::matmul(hidden, gg::transpose(gg::cast(table, gg::DType::f32)));
}

gg::Variable make_token_indices(const gg::Variable& tokens) {
  return gg::arange(0, gg::axis_size(tokens, 1));
}

}  // namespace

gg::Variable ModelBuilder::add_embedding(const std::string& name, const gg::Variable& ids,
                                         std::int64_t count) const {
  return gg::cast(gg::layers::embedding(name, ids, count, config.width,
                                        {.dtype = weight_dtype, .initializer = gg::init::zeros()}),
                  gg::DType::f32);
}

gg::Variable ModelBuilder::add_dense(const std::string& name, const gg::Variable& x,
                                     std::int64_t width, bool has_bias) const {
  return gg::layers::dense(
      name, x, width,
      {.bias = has_bias, .initializer = gg::init::zeros(), .weight_dtype = weight_dtype});
}

gg::Variable ModelBuilder::split_heads(const gg::Variable& x) const {
  const std::int64_t head_count = x.shape()[-1].size() / config.head_depth;
  return gg::swap_axes(gg::reshape(x, {x.shape()[0], -1, head_count, config.head_depth}), 1, 2);
}

gg::Variable ModelBuilder::add_attention(const std::string& name, const gg::Variable& query,
                                         const gg::Variable& key, const gg::Variable& value,
                                         std::optional<double> scale) const {
  const gg::Variable attended =
      cache.position.defined() ? gg::layers::cached_attention(name, query, key, value, cache, scale)
                               : gg::attention(query, key, value, {.causal = true, .scale = scale});
  return gg::reshape(gg::swap_axes(attended, 1, 2),
                     {attended.shape()[0], -1, config.head_count * config.head_depth});
}

gg::Graph build_generation_graph(const Config& config, std::int64_t slot_count,
                                 gg::DType weight_dtype, std::uint64_t seed) {
  gg::Graph graph(seed);
  const gg::Variable tokens = graph.placeholder("tokens", gg::DType::i32, {1, "time"});
  const gg::Variable position = graph.placeholder("position", gg::DType::i64, gg::Shape{});
  const ModelBuilder builder{config, tokens, position + make_token_indices(tokens),
                             gg::layers::CacheOptions{position, slot_count}, weight_dtype};
  add_logits(builder, gg::select(build_hidden_states(builder), 1, -1)).named("logits");
  return graph;
}

gg::Graph build_training_graph(const Config& config, std::uint64_t seed) {
  gg::Graph graph(seed);
  const gg::Variable tokens = graph.placeholder("tokens", gg::DType::i32, {"batch", "time"});
  const gg::Variable targets = graph.placeholder("targets", gg::DType::i32, {"batch", "time"});
  const ModelBuilder builder{config, tokens, make_token_indices(tokens)};
  gg::softmax_cross_entropy(add_logits(builder, build_hidden_states(builder)), targets)
      .named("loss");
  return graph;
}

gg::WeightMapping make_weight_mapping(const Config& config) {
  return [config](const std::string& name) {
    const std::string module = name.substr(0, name.find('/'));
    const std::string part = name.substr(name.find('/') + 1);
    if (part == "keys" || part == "values") return gg::StoredWeight{};
    gg::StoredWeight stored{module + (part == "bias" || part == "offset" ? ".bias" : ".weight")};
    // PyTorch's Linear is [out, in], and GPT-2's Conv1D is [in, out].
    stored.is_transposed =
        part == "weights" && (config.family == Family::llama || module == "lm_head");
    // A file that was saved without the head omits the first component.
    if (module != "lm_head")
      stored.aliases.push_back(stored.name.substr(stored.name.find('.') + 1));
    if (config.ties_embeddings && name == get_token_table_name(config))
      stored.aliases.emplace_back("lm_head.weight");
    return stored;
  };
}

gg::DType inspect_weights(const Config& config, const std::filesystem::path& directory) {
  double stored_count = 0;
  bool is_bf16 = true;
  for (const auto& [name, type] : gg::load_safetensors_header(directory).types) {
    stored_count += static_cast<double>(type.shape.element_count());
    is_bf16 &= type.shape.rank() != 2 || type.dtype == gg::DType::bf16;
  }
  const auto block_rows =
      static_cast<double>(2 * (config.head_count * config.head_depth + config.feed_forward_width));
  const auto table_rows = static_cast<double>(
      config.vocabulary_size + (config.family == Family::gpt2 ? config.context_length : 0));
  const double min_count = static_cast<double>(config.width) *
                           (table_rows + static_cast<double>(config.block_count) * block_rows);
  if (min_count > 2 * stored_count)
    throw std::runtime_error(directory.string() + ": config.json describes over twice the " +
                             std::to_string(std::llround(stored_count)) +
                             " weights that are stored");
  return is_bf16 ? gg::DType::bf16 : gg::DType::f32;
}

void load_model_weights(const gg::Graph& graph, const Config& config,
                        const std::filesystem::path& directory) {
  // Older files also store causal masks and rotary frequencies.
  gg::load_weights(
      graph, directory,
      {.mapping = make_weight_mapping(config),
       .allow_unexpected = {"*.attn.bias", "*.attn.masked_bias", "*.rotary_emb.inv_freq"}});
}

}  // namespace language_model
