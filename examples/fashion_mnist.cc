// Trains a small ResNet on Fashion-MNIST (Zalando Research, MIT licence), and writes a report.
// Interrupt it at any time: run again, it resumes from its last checkpoint.

#include <gradgraph/gradgraph.h>

#include <iostream>
#include <random>

#include "idx.h"

namespace gg = gradgraph;
namespace layers = gg::layers;

namespace {

constexpr int side = 28;
constexpr int pixels = side * side;
constexpr int classes = 10;
constexpr int batch_size = 64;

gg::Variable conv_norm(const std::string& name, const gg::Variable& x, std::int64_t channels) {
  return layers::batch_norm(name + "/norm",
                            layers::conv(name + "/conv", x, channels, {.bias = false}));
}

/// Widens the image, halves its sides, and adds a residual block.
gg::Variable stage(const std::string& name, gg::Variable x, std::int64_t channels) {
  const gg::NameScope scope(x.graph(), name);
  x = gg::relu(gg::max_pool(conv_norm("entry", x, channels)));
  return gg::relu(x + conv_norm("second", gg::relu(conv_norm("first", x, channels)), channels));
}

gg::Graph build_model() {
  gg::Graph graph;
  const gg::Variable images = graph.placeholder("images", gg::DType::u8, {"batch", side, side});
  const gg::Variable labels = graph.placeholder("labels", gg::DType::u8, {"batch"});
  gg::Variable x = gg::expand_dims(gg::cast(images, gg::DType::f32) / 255, 1);
  x = stage("stage2", stage("stage1", x, 32), 64);
  const gg::Variable logits = layers::dense("logits", gg::flatten(x), classes);
  gg::softmax_cross_entropy(logits, labels).named("loss");
  gg::metrics::accuracy(logits, labels).named("accuracy");
  gg::softmax(logits).named("probabilities");
  return graph;
}

/// Mirrors the image half of the time, and moves it by up to a pixel each way, wrapping around.
void augment_image(std::span<std::uint8_t> image, std::mt19937_64& engine) {
  const bool mirrors = engine() % 2 == 0;
  for (std::size_t row = 0; mirrors && row < side; ++row)
    std::ranges::reverse(image.subspan(row * side, side));
  const int down = static_cast<int>(engine() % 3) - 1;
  const int across = static_cast<int>(engine() % 3) - 1;
  std::ranges::rotate(image, image.begin() + (pixels + down * side + across) % pixels);
}

gg::Dataset augment_dataset(const gg::Dataset& data) {
  const auto load = [data](const gg::BatchRequest& request) {
    gg::Feeds batch = data.batch(request);
    const std::span images = batch[0].value.mutable_values<std::uint8_t>();
    std::mt19937_64 engine(request.seed);
    for (std::size_t i = 0; i < images.size(); i += pixels)
      augment_image(images.subspan(i, pixels), engine);
    return batch;
  };
  return {data.size(), load};
}

}  // namespace

int main(int count, char** arguments) try {
  const bool is_mixed = std::string_view(arguments[count - 1]) == "--bf16";
  if (is_mixed) --count;
  const std::int64_t epochs = count == 3 ? std::strtol(arguments[2], nullptr, 10) : 15;
  if (count < 2 || count > 3 || epochs < 1) {
    std::cerr << "usage: fashion_mnist DIRECTORY [EPOCHS] [--bf16]\nDebian's dataset-fashion-mnist "
                 "puts the "
                 "files in /usr/share/datasets/fashion-mnist.\n";
    return 2;
  }
  const std::filesystem::path directory = arguments[1];
  const std::filesystem::path checkpoints = "fashion_mnist_checkpoints";
  const std::optional<std::filesystem::path> latest = gg::latest_checkpoint(checkpoints);
  if (latest) std::cout << "resuming from " << latest->string() << '\n';
  const gg::Graph graph = latest ? gg::load(*latest) : build_model();
  const auto read_data = [&](const std::string& part) {
    return gg::Dataset{{graph["images"], read_idx(directory / (part + "-images-idx3-ubyte"))},
                       {graph["labels"], read_idx(directory / (part + "-labels-idx1-ubyte"))}};
  };
  const auto [train, validation] = read_data("train").split(0.05);
  const gg::Dataset test = read_data("t10k");

  const std::int64_t steps = epochs * ((train.size() + batch_size - 1) / batch_size);
  const gg::Schedule rate = gg::schedule::warm_up(steps / 10, gg::schedule::cosine(3e-3, steps));
  gg::Trainer trainer(graph["loss"], gg::AdamW{.learning_rate = rate, .weight_decay = 0.1},
                      {.executor = {.mixed_precision = is_mixed}});
  trainer.fit(augment_dataset(train), {.batch_size = batch_size,
                                       .until_epoch = epochs,
                                       .validation = validation,
                                       .metrics = {graph["accuracy"]},
                                       .listeners = {gg::checkpoints(checkpoints)}});

  const std::vector<std::string> names{"T-shirt", "Trouser", "Pullover", "Dress", "Coat",
                                       "Sandal",  "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  const auto result = gg::metrics::classification(graph["probabilities"], graph["labels"], test);
  std::cout << "on the test set:\n" << to_string(result, names);

  const gg::Graph model = gg::extract({graph["probabilities"]});
  gg::save(model, "fashion_mnist.gg");
  gg::save_report({.title = "A ResNet on Fashion-MNIST",
                   .graph = model,
                   .history = trainer.history(),
                   .classification = result,
                   .class_names = names,
                   .profile = trainer.rehearse(train.first(batch_size))},
                  "fashion_mnist.html");
  std::cout << "wrote fashion_mnist.gg and fashion_mnist.html\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
