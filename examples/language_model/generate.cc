// One run reads the prompt, and each later run reads one token. The later runs share one plan.

#include <chrono>

#include "commands.h"
#include "model.h"
#include "tokenizer.h"

namespace language_model {
namespace {

using Clock = std::chrono::steady_clock;

/// Unused slots cost memory but no time.
constexpr std::int64_t min_slot_count = 1024;

gg::Graph load_generation_graph(const GenerateOptions& options, const Config& config,
                                std::int64_t slot_count) {
  const gg::DType stored_dtype = inspect_weights(config, options.model_directory);
  // Rounding the merged weights to bf16 would lose much of an adapter.
  gg::Graph graph = build_generation_graph(
      config, slot_count, options.adapter_directory ? gg::DType::f32 : stored_dtype, options.seed);
  load_model_weights(graph, config, options.model_directory);
  if (!options.adapter_directory) return graph;
  return gg::merge_lora(gg::load_lora(std::move(graph), *options.adapter_directory,
                                      {.mapping = make_weight_mapping(config)}));
}

TokenIds encode_prompt(const GenerateOptions& options, const Config& config,
                       const Tokenizer& tokenizer) {
  TokenIds ids = parse_with_context("--prompt", [&] { return tokenizer.encode(options.prompt); });
  if (ids.empty()) ids = config.begin_token_ids;
  if (ids.empty())
    throw std::runtime_error("the prompt is empty, and the model has no bos_token_id");
  if (options.max_token_count > config.context_length - std::ssize(ids))
    throw std::runtime_error("the prompt's " + std::to_string(ids.size()) + " tokens and " +
                             std::to_string(options.max_token_count) +
                             " new ones exceed the model's context of " +
                             std::to_string(config.context_length));
  return ids;
}

}  // namespace

void generate_text(const GenerateOptions& options, std::ostream& output, std::ostream& log) {
  const Config config = load_config(options.model_directory);
  const Tokenizer tokenizer = Tokenizer::load(options.model_directory);
  TokenIds input = encode_prompt(options, config, tokenizer);
  const std::int64_t slot_count = std::max(std::ssize(input) + options.max_token_count,
                                           std::min(min_slot_count, config.context_length));
  const gg::Graph graph = load_generation_graph(options, config, slot_count);
  const gg::Variable next_token =
      gg::sample_logits(gg::check_finite(graph["logits"], "a logit"), options.sampling);
  const gg::Executor executor(graph);

  if (!options.prints_ids) output << options.prompt << std::flush;
  std::string pending_bytes;
  std::vector<Clock::time_point> end_times;
  for (std::int64_t position = 0; std::ssize(end_times) < options.max_token_count;) {
    const gg::Feeds feeds{{graph["tokens"], gg::Tensor::borrow(input, {1, input.size()})},
                          {graph["position"], gg::Tensor::scalar(position)}};
    const int id = executor.run({next_token}, feeds)[0].item<int>();
    end_times.push_back(Clock::now());
    position += std::ssize(input);
    input = {id};
    const bool is_end =
        !options.ignores_end_token && std::ranges::count(config.end_token_ids, id) > 0;
    if (options.prints_ids) {
      output << (end_times.size() > 1 ? " " : "") << id;
    } else if (!is_end) {
      output << extract_utf8(pending_bytes += tokenizer.decode(id), /*is_final=*/false)
             << std::flush;
    }
    if (is_end) break;
  }
  output << extract_utf8(pending_bytes, /*is_final=*/true) << '\n' << std::flush;

  // The first two runs compile their plans.
  if (end_times.size() <= 2) return;
  const std::chrono::duration<double> elapsed = end_times.back() - end_times[1];
  log << end_times.size() << " tokens, "
      << static_cast<double>(end_times.size() - 2) / elapsed.count() << " per second\n";
}

}  // namespace language_model
