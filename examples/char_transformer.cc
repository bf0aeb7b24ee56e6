// Trains a small transformer on the characters of a text file, and then writes text like it.

#include <gradgraph/gradgraph.h>

#include <fstream>
#include <iostream>
#include <map>
#include <random>

namespace gg = gradgraph;
namespace layers = gg::layers;

namespace {

constexpr int context = 64;
constexpr int width = 128;
constexpr int heads = 4;
constexpr int blocks = 3;
constexpr int batch_size = 32;
constexpr int batches_per_epoch = 200;

struct Text {
  std::vector<std::string> alphabet;
  /// Indices into the alphabet.
  std::vector<int> characters;
};

/// A character is a UTF-8 sequence. In any other encoding it is mostly one byte.
Text read_text(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot open " + path.string());
  Text text;
  std::map<std::string, int> indices;
  for (char first = 0; file.get(first);) {
    std::string character(1, first);
    while ((first & 0xc0) == 0xc0 && (file.peek() & 0xc0) == 0x80 && character.size() < 4)
      character += static_cast<char>(file.get());
    const auto [entry, is_new] = indices.try_emplace(character, std::ssize(text.alphabet));
    if (is_new) text.alphabet.push_back(character);
    text.characters.push_back(entry->second);
  }
  return text;
}

gg::Graph build_model(std::int64_t alphabet_size) {
  gg::Graph graph;
  const gg::Variable seen = graph.placeholder("seen", gg::DType::i32, {"batch", context});
  const gg::Variable next = graph.placeholder("next", gg::DType::i32, {"batch", context});
  gg::Variable x = layers::embedding("characters", seen, alphabet_size, width);
  x += graph.parameter("positions", {context, width}, gg::init::normal(0, 0.05));
  for (int block = 1; block <= blocks; ++block) {
    const gg::NameScope scope(graph, "block" + std::to_string(block));
    x += layers::attention("attention", layers::layer_norm("norm1", x), heads, {.causal = true});
    const gg::Variable wide = layers::dense("up", layers::layer_norm("norm2", x), 4 * width);
    x += layers::dense("down", gg::gelu(wide), width);
  }
  const gg::Variable logits = layers::dense("logits", layers::layer_norm("norm", x), alphabet_size);
  gg::softmax_cross_entropy(logits, next).named("loss");
  return graph;
}

/// `count` passages from random offsets, each with its next-character targets.
gg::Feeds draw_passages(const gg::Graph& graph, std::span<const int> characters, std::size_t count,
                        std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  std::vector<int> seen;
  std::vector<int> next;
  for (std::size_t i = 0; i < count; ++i) {
    const auto start =
        characters.begin() + static_cast<std::ptrdiff_t>(engine() % (characters.size() - context));
    seen.insert(seen.end(), start, start + context);
    next.insert(next.end(), start + 1, start + 1 + context);
  }
  return {{graph["seen"], gg::Tensor::from(seen, {count, context})},
          {graph["next"], gg::Tensor::from(next, {count, context})}};
}

/// Generates `length` characters that continue the text.
void write_text(const gg::Graph& graph, const Text& text, int length) {
  constexpr double temperature = 0.7;
  const gg::Variable probabilities = gg::softmax(gg::select(graph["logits"], 1, -1) / temperature);
  const gg::Executor executor(graph);
  std::vector<int> window(text.characters.end() - context, text.characters.end());
  const gg::Feeds feeds{{graph["seen"], gg::Tensor::borrow(window, {1, context})}};
  std::mt19937_64 engine(graph.seed());
  for (int i = 0; i < length; ++i) {
    const std::vector<double> weights = executor.run({probabilities}, feeds)[0].to_vector<double>();
    std::ranges::rotate(window, window.begin() + 1);
    window.back() = std::discrete_distribution(weights.begin(), weights.end())(engine);
    std::cout << text.alphabet[window.back()] << std::flush;
  }
  std::cout << '\n';
}

}  // namespace

int main(int count, char** arguments) try {
  const std::int64_t epochs = count == 3 ? std::strtol(arguments[2], nullptr, 10) : 10;
  if (count < 2 || count > 3 || epochs < 1) {
    std::cerr << "usage: char_transformer TEXT_FILE [EPOCHS]\n";
    return 2;
  }
  const Text text = read_text(arguments[1]);
  const std::span<const int> all = text.characters;
  const std::size_t held_out = std::max<std::size_t>(all.size() / 20, context + 1);
  if (all.size() < 2 * held_out)
    throw std::runtime_error("the text needs at least " + std::to_string(2 * held_out) +
                             " characters");

  // Passages are drawn at random, so an epoch takes the same time however long the text is.
  const gg::Graph graph = build_model(std::ssize(text.alphabet));
  const gg::Dataset train(batches_per_epoch * batch_size, [&](const gg::BatchRequest& request) {
    return draw_passages(graph, all.first(all.size() - held_out), request.examples.size(),
                         request.seed);
  });
  const gg::Schedule rate =
      gg::schedule::warm_up(100, gg::schedule::cosine(3e-3, epochs * batches_per_epoch));
  gg::Trainer trainer(graph["loss"], gg::AdamW{.learning_rate = rate, .beta2 = 0.99},
                      {.clip_norm = 1});
  trainer.fit(train, {.batch_size = batch_size,
                      .until_epoch = epochs,
                      .validation = draw_passages(graph, all.last(held_out), 512, 0),
                      .early_stopping = gg::EarlyStopping{.patience = 2}});
  write_text(graph, text, 500);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
