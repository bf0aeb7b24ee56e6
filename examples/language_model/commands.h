// What the subcommands do.
#pragma once

#include <gradgraph/gradgraph.h>

#include <filesystem>
#include <ostream>

namespace language_model {

struct GenerateOptions {
  std::filesystem::path model_directory;
  std::string prompt;
  std::int64_t max_token_count = 64;
  /// A LoRA adapter in PEFT's layout.
  std::optional<std::filesystem::path> adapter_directory{};
  gradgraph::SamplingOptions sampling{.temperature = 0};
  std::uint64_t seed = 0;
  bool ignores_end_token = false;
  /// Writes the new tokens' ids instead of text.
  bool prints_ids = false;
};

/// Writes the prompt and its continuation to `output` as it is generated, and the speed to `log`.
void generate_text(const GenerateOptions& options, std::ostream& output, std::ostream& log);

struct FinetuneOptions {
  std::filesystem::path model_directory;
  std::filesystem::path text_file;
  std::filesystem::path output_directory;
  std::int64_t step_count = 100;
  double learning_rate = 1e-4;
  /// Without it, all weights are trained.
  std::optional<std::int64_t> lora_rank{};
  /// Both are reduced to what the text and the model allow.
  std::int64_t batch_size = 4;
  std::int64_t sequence_length = 128;
  std::uint64_t seed = 0;
};

/// Writes each step's loss to `log`, and then the model or the adapter to the output directory,
/// which must hold neither yet.
void finetune_model(const FinetuneOptions& options, std::ostream& log);

}  // namespace language_model
