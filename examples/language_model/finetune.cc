// Trains with AdamW on consecutive passages of the text, in a new random order in each epoch.

#include <unistd.h>

#include <fstream>
#include <random>

#include "commands.h"
#include "model.h"
#include "tokenizer.h"

namespace language_model {
namespace {

namespace fs = std::filesystem;

class PassageSampler {
 public:
  PassageSampler(TokenIds ids, std::int64_t max_length, std::uint64_t seed)
      : ids_(std::move(ids)), length_(std::min(max_length, std::ssize(ids_) - 1)), engine_(seed) {
    // The last passage ends with the text, and so may overlap the one before it.
    const std::int64_t last_start = std::ssize(ids_) - 1 - length_;
    for (std::int64_t start = 0; start < last_start; start += length_) starts_.push_back(start);
    starts_.push_back(last_start);
  }

  /// Passages, and the same passages one token later.
  gg::Feeds draw_batch(const gg::Graph& graph, std::size_t max_size) {
    const std::size_t size = std::min(max_size, starts_.size());
    TokenIds tokens;
    TokenIds targets;
    for (std::size_t i = 0; i < size; ++i, next_ = (next_ + 1) % starts_.size()) {
      if (next_ == 0) std::ranges::shuffle(starts_, engine_);
      const auto start = ids_.begin() + starts_[next_];
      tokens.insert(tokens.end(), start, start + length_);
      targets.insert(targets.end(), start + 1, start + 1 + length_);
    }
    return {{graph["tokens"], gg::Tensor::from(tokens, {size, length_})},
            {graph["targets"], gg::Tensor::from(targets, {size, length_})}};
  }

 private:
  TokenIds ids_;
  std::int64_t length_;
  std::mt19937_64 engine_;
  std::vector<std::int64_t> starts_;
  std::size_t next_ = 0;
};

TokenIds encode_text_file(const FinetuneOptions& options) {
  const Tokenizer tokenizer = Tokenizer::load(options.model_directory);
  const std::string text = read_text_file(options.text_file);
  return parse_with_context(options.text_file, [&] {
    TokenIds ids = tokenizer.encode(text);
    if (ids.size() < 2)
      throw std::runtime_error("training needs at least 2 tokens, not " +
                               std::to_string(ids.size()));
    return ids;
  });
}

/// It runs before training, so that no training is lost to a wrong path.
void prepare_output_directory(const fs::path& directory) {
  for (const char* name : {"config.json", "model.safetensors", "model.safetensors.index.json",
                           "adapter_config.json", "adapter_model.safetensors"}) {
    if (fs::exists(directory / name))
      throw std::runtime_error((directory / name).string() +
                               " exists already: choose another output directory");
  }
  fs::create_directories(directory);
  if (access(directory.c_str(), W_OK) != 0)
    throw std::system_error(errno, std::generic_category(),
                            "cannot write to " + directory.string());
}

void save_full_model(const gg::Graph& graph, const Config& config, const FinetuneOptions& options) {
  gg::save_weights(graph, options.output_directory, {.mapping = make_weight_mapping(config)});
  for (const char* name : {"generation_config.json", "tokenizer.json", "tokenizer_config.json",
                           "special_tokens_map.json", "added_tokens.json", "vocab.json",
                           "merges.txt", "chat_template.jinja"}) {
    if (fs::exists(options.model_directory / name))
      fs::copy_file(options.model_directory / name, options.output_directory / name,
                    fs::copy_options::overwrite_existing);
  }
  // transformers rounds the weights to this dtype as it loads them.
  Json json = read_json_file(options.model_directory / "config.json");
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (json.contains(key)) json[key] = "float32";
  }
  const fs::path path = options.output_directory / "config.json";
  if (!(std::ofstream(path) << json.dump(2) << '\n' << std::flush))
    throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
}

}  // namespace

void finetune_model(const FinetuneOptions& options, std::ostream& log) {
  const Config config = load_config(options.model_directory);
  PassageSampler sampler(encode_text_file(options),
                         std::min(options.sequence_length, config.context_length), options.seed);
  inspect_weights(config, options.model_directory);
  prepare_output_directory(options.output_directory);
  gg::Graph graph = build_training_graph(config, options.seed);
  load_model_weights(graph, config, options.model_directory);
  if (options.lora_rank) {
    const std::string block_weights =
        config.family == Family::gpt2 ? "transformer.h.*/weights" : "model.layers.*/weights";
    graph = gg::add_lora(std::move(graph), {block_weights}, {.rank = *options.lora_rank});
  }

  gg::Trainer trainer(graph["loss"], gg::AdamW{.learning_rate = options.learning_rate},
                      {.clip_norm = 1});
  for (std::int64_t step = 1; step <= options.step_count; ++step) {
    const double loss = trainer.step(sampler.draw_batch(graph, options.batch_size));
    log << "step " << step << '/' << options.step_count << "  loss " << loss << '\n' << std::flush;
  }

  if (!options.lora_rank) return save_full_model(graph, config, options);
  gg::save_lora(graph, options.output_directory,
                {.mapping = make_weight_mapping(config),
                 .base_model = fs::absolute(options.model_directory).string(),
                 .task_type = "CAUSAL_LM"});
}

}  // namespace language_model
