// examples/language_model on tiny random models. write_fixtures.py wrote them and their expected
// values, with transformers, tokenizers and PEFT.

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <sstream>

#include "examples/language_model/commands.h"
#include "examples/language_model/model.h"
#include "examples/language_model/tokenizer.h"
#include "tests/support.h"

namespace {

namespace fs = std::filesystem;
namespace lm = language_model;
using Catch::Matchers::ContainsSubstring;

struct Fixture {
  explicit Fixture(const std::string& name) : directory(fs::path(FIXTURE_DIRECTORY) / name) {}

  fs::path directory;
  lm::Json expected = lm::read_json_file(directory / "expected.json");
  std::string prompt = expected["prompt"];
};

std::string run_generation(const lm::GenerateOptions& options) {
  std::ostringstream output;
  std::ostringstream log;
  lm::generate_text(options, output, log);
  return output.str();
}

lm::TokenIds generate_ids(lm::GenerateOptions options) {
  options.prints_ids = true;
  std::istringstream output(run_generation(options));
  return {std::istream_iterator<int>(output), {}};
}

/// Returns the loss of the first step.
double run_finetuning(const lm::FinetuneOptions& options) {
  std::ostringstream log;
  lm::finetune_model(options, log);
  return std::stod(log.str().substr(log.str().find("loss") + 4));
}

void patch_json_file(const fs::path& path, const lm::Json& patch) {
  lm::Json json = lm::read_json_file(path);
  json.merge_patch(patch);
  write_file(path, json.dump());
}

}  // namespace

TEST_CASE("language model: the tokenizer matches Hugging Face's") {
  const Fixture fixture(GENERATE("gpt2", "llama"));
  const lm::Tokenizer tokenizer = lm::Tokenizer::load(fixture.directory);
  for (const auto& [text, ids] : fixture.expected["encodings"].items()) {
    CAPTURE(text);
    CHECK(tokenizer.encode(text) == ids.get<lm::TokenIds>());
  }
  CHECK_THROWS_WITH(tokenizer.encode("ab\xc3("), ContainsSubstring("UTF-8 at byte offset 2"));
}

TEST_CASE("language model: the tokenizer treats recent characters as Hugging Face's does") {
  const Fixture fixture("llama");
  const lm::Tokenizer tokenizer = lm::Tokenizer::load(fixture.directory);
  // Its NFC orders the combining marks of Unicode 9, such as U+1DFB, but not the later U+1DF6.
  CHECK(tokenizer.encode("q\u1dfb\u0323") == tokenizer.encode("q\u0323\u1dfb"));
  CHECK(tokenizer.encode("q\u1df6\u0323") != tokenizer.encode("q\u0323\u1df6"));
}

TEST_CASE(
    "language model: vocab.json and merges.txt replace tokenizer.json, and decode losslessly") {
  const Fixture fixture("gpt2");
  const TemporaryDirectory temporary;
  const lm::Json model = lm::read_json_file(fixture.directory / "tokenizer.json")["model"];
  std::string merges = "#version: 0.2\n";
  for (const std::string merge : model["merges"]) merges += merge + "\r\n";
  write_file(temporary / "merges.txt", merges);
  write_file(temporary / "vocab.json", model["vocab"].dump());
  write_file(temporary / "tokenizer_config.json",
             R"({"added_tokens_decoder": {"1": {"content": "<|begin|>"}}})");
  const lm::Tokenizer tokenizer = lm::Tokenizer::load(temporary / ".");
  for (const auto& [text, ids] : fixture.expected["encodings"].items()) {
    CHECK(tokenizer.encode(text) == ids.get<lm::TokenIds>());
    std::string pending_bytes;
    std::string decoded;
    for (const int id : ids)
      decoded += lm::extract_utf8(pending_bytes += tokenizer.decode(id), false);
    CHECK(decoded == text);
  }
}

TEST_CASE("language model: logits and greedy tokens match transformers and PEFT") {
  const Fixture fixture(GENERATE("gpt2", "llama"));
  const lm::Config config = lm::load_config(fixture.directory);
  const Graph graph =
      lm::build_generation_graph(config, 32, lm::inspect_weights(config, fixture.directory));
  lm::load_model_weights(graph, config, fixture.directory);
  const lm::TokenIds ids = lm::Tokenizer::load(fixture.directory).encode(fixture.prompt);
  check_value(graph["logits"], f32(fixture.expected["logits"], {{1, config.vocabulary_size}}),
              {{graph["tokens"], Tensor::from(ids, {1, ids.size()})},
               {graph["position"], Tensor::scalar(std::int64_t{0})}},
              {.absolute = 2e-5});

  lm::GenerateOptions options{fixture.directory, fixture.prompt, 16};
  CHECK(generate_ids(options) == fixture.expected["greedy_ids"].get<lm::TokenIds>());
  CHECK(run_generation(options) ==
        fixture.prompt + fixture.expected["greedy_text"].get<std::string>() + "\n");
  options.adapter_directory = fixture.directory / "adapter";
  CHECK(generate_ids(options) == fixture.expected["adapted_greedy_ids"].get<lm::TokenIds>());
}

TEST_CASE("language model: generation stops at an end token, and sampling follows the seed") {
  const Fixture fixture("llama");
  const TemporaryDirectory temporary;
  fs::copy(fixture.directory, temporary / "model", fs::copy_options::recursive);
  const int first_id = fixture.expected["greedy_ids"][0];
  patch_json_file(temporary / "model/generation_config.json", {{"eos_token_id", {0, first_id}}});
  lm::GenerateOptions options{temporary / "model", fixture.prompt, 16};
  CHECK(run_generation(options) == fixture.prompt + "\n");
  options.ignores_end_token = true;
  options.sampling = {.top_k = 50, .top_p = 0.9};
  const lm::TokenIds sampled = generate_ids(options);
  CHECK(sampled.size() == 16);
  CHECK(generate_ids(options) == sampled);
  options.seed = 1;
  CHECK(generate_ids(options) != sampled);
}

TEST_CASE("language model: fine-tuning learns a text, and what it saves can be loaded") {
  const Fixture fixture(GENERATE("gpt2", "llama"));
  const bool uses_lora = GENERATE(false, true);
  CAPTURE(fixture.directory, uses_lora);
  const TemporaryDirectory temporary;
  write_file(temporary / "text.txt", fixture.prompt);
  lm::FinetuneOptions options{fixture.directory, temporary / "text.txt", temporary / "tuned", 200,
                              0.02};
  if (uses_lora) options.lora_rank = 4;
  CHECK(std::abs(run_finetuning(options) - fixture.expected["loss"].get<double>()) < 1e-4);

  const fs::path model_directory = uses_lora ? fixture.directory : options.output_directory;
  const lm::Config config = lm::load_config(model_directory);
  Graph graph = lm::build_training_graph(config);
  lm::load_model_weights(graph, config, model_directory);
  if (uses_lora)
    graph = gg::load_lora(graph, options.output_directory, {lm::make_weight_mapping(config)});
  const Tensor ids = Tensor::from(lm::Tokenizer::load(model_directory).encode(fixture.prompt));
  const std::int64_t length = ids.element_count() - 1;
  const Tensor loss =
      gg::eval(graph["loss"], {{graph["tokens"], ids.rows(0, length).reshaped({1, length})},
                               {graph["targets"], ids.rows(1, length + 1).reshaped({1, length})}});
  // An adapter leaves the random head frozen, which bounds the loss from below.
  CHECK(loss.item<double>() < (uses_lora ? fixture.expected["loss"].get<double>() / 4 : 0.01));
  CHECK_THROWS_WITH(run_finetuning(options), ContainsSubstring("exists already"));
}

TEST_CASE("language model: unsupported and inconsistent files are refused") {
  const Fixture fixture("llama");
  const auto check_refused = [&](const std::string& file, const lm::Json& patch,
                                 const std::string& phrase) {
    const TemporaryDirectory temporary;
    fs::copy(fixture.directory, temporary / "model", fs::copy_options::recursive);
    patch_json_file(temporary / "model" / file, patch);
    CHECK_THROWS_WITH(run_generation({temporary / "model", "a", 8}), ContainsSubstring(phrase));
  };
  check_refused("config.json", {{"model_type", "bert"}}, "'bert'");
  check_refused("config.json", {{"num_attention_heads", 0}}, "'num_attention_heads'");
  check_refused("config.json", {{"rope_parameters", {{"rope_type", "yarn"}}}}, "'yarn'");
  check_refused("config.json", {{"num_hidden_layers", 1000000}}, "over twice");
  check_refused("config.json", {{"num_hidden_layers", 3}}, "model.layers.2.");
  check_refused("config.json", {{"max_position_embeddings", 8}}, "context of 8");
  check_refused("tokenizer.json", {{"model", {{"byte_fallback", true}}}}, "byte_fallback");
  check_refused("tokenizer.json", {{"normalizer", {{"type", "Lowercase"}}}}, "Lowercase");
}
