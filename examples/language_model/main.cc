// Generates text with a Hugging Face model of the GPT-2 or Llama family, and fine-tunes one.

#include <CLI/CLI.hpp>

#include <iostream>

#include "commands.h"
#include "tokenizer.h"

namespace {

namespace lm = language_model;

CLI::Range make_count_range(std::int64_t min_count) {
  return {min_count, std::int64_t{std::numeric_limits<std::int32_t>::max()}};
}

void add_model_directory(CLI::App& command, std::filesystem::path& directory) {
  command.add_option("MODEL_DIRECTORY", directory, "What Hugging Face's save_pretrained writes")
      ->required()
      ->check(CLI::ExistingDirectory);
}

void add_generate(CLI::App& app, lm::GenerateOptions& options) {
  CLI::App& command = *app.add_subcommand("generate", "Print a prompt and its continuation");
  add_model_directory(command, options.model_directory);
  command.add_option("--prompt", options.prompt, "UTF-8 text, which may contain special tokens");
  command.add_option("--tokens", options.max_token_count, "Maximum number of new tokens")
      ->check(make_count_range(0))
      ->capture_default_str();
  command.add_option("--adapter", options.adapter_directory, "LoRA adapter in PEFT's layout")
      ->check(CLI::ExistingDirectory);
  const CLI::Option* temperature = command.add_option(
      "--temperature", options.sampling.temperature,
      "Divides the logits. The default is 0, which is greedy, or 1 with --top-k or --top-p");
  const CLI::Option* top_k = command.add_option("--top-k", options.sampling.top_k,
                                                "Sample from this many most probable tokens");
  const CLI::Option* top_p =
      command.add_option("--top-p", options.sampling.top_p,
                         "Sample from the fewest tokens that have this probability");
  command.add_option("--seed", options.seed, "Seed for sampling")->capture_default_str();
  command.add_flag("--ignore-eos", options.ignores_end_token, "Continue past an end-of-text token");
  command.add_flag("--ids", options.prints_ids, "Print the ids of the new tokens instead of text");
  command.callback([=, &options] {
    if (temperature->empty() && !(top_k->empty() && top_p->empty()))
      options.sampling.temperature = 1;
    lm::generate_text(options, std::cout, std::cerr);
  });
}

void add_finetune(CLI::App& app, lm::FinetuneOptions& options) {
  CLI::App& command = *app.add_subcommand("finetune", "Train on a text file, in full or with LoRA");
  add_model_directory(command, options.model_directory);
  command.add_option("TEXT_FILE", options.text_file, "UTF-8 text")->required();
  command
      .add_option("OUTPUT_DIRECTORY", options.output_directory, "Gets the model, or the adapter")
      ->required();
  command.add_option("--steps", options.step_count, "Number of updates")
      ->check(make_count_range(0))
      ->capture_default_str();
  command.add_option("--learning-rate", options.learning_rate, "Constant rate of AdamW")
      ->capture_default_str();
  command.add_option("--lora-rank", options.lora_rank, "Train only adapters of this rank")
      ->check(make_count_range(1));
  command.add_option("--batch-size", options.batch_size, "Passages in each step")
      ->check(make_count_range(1))
      ->capture_default_str();
  command.add_option("--sequence-length", options.sequence_length, "Tokens in each passage")
      ->check(make_count_range(1))
      ->capture_default_str();
  command.add_option("--seed", options.seed, "Seed for the passages' order and the adapters")
      ->capture_default_str();
  command.callback([&options] { lm::finetune_model(options, std::cout); });
}

void add_tokenize(CLI::App& app, std::filesystem::path& directory, std::filesystem::path& file) {
  CLI::App& command =
      *app.add_subcommand("tokenize", "Print a text file's token ids, one on a line");
  add_model_directory(command, directory);
  command.add_option("TEXT_FILE", file, "UTF-8 text")->required();
  command.callback([&] {
    const lm::Tokenizer tokenizer = lm::Tokenizer::load(directory);
    const std::string text = lm::read_text_file(file);
    for (const int id : lm::parse_with_context(file, [&] { return tokenizer.encode(text); }))
      std::cout << id << '\n';
  });
}

}  // namespace

int main(int argument_count, char** arguments) try {
  CLI::App app("Runs and fine-tunes language models of the GPT-2 and Llama families.");
  app.require_subcommand(1);
  lm::GenerateOptions generate_options;
  lm::FinetuneOptions finetune_options;
  std::filesystem::path model_directory;
  std::filesystem::path text_file;
  add_generate(app, generate_options);
  add_finetune(app, finetune_options);
  add_tokenize(app, model_directory, text_file);
  CLI11_PARSE(app, argument_count, arguments);
  if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
} catch (const std::exception& error) {
  std::cerr << "language_model: " << error.what() << '\n';
  return 1;
}
