// A variational autoencoder for Fashion-MNIST. It trains through a random draw, and then its
// decoder makes new images.

#include <gradgraph/gradgraph.h>

#include <iostream>

#include "idx.h"

namespace gg = gradgraph;

namespace {

constexpr int side = 28;
constexpr int pixels = side * side;
constexpr int code_size = 20;

gg::Variable decode(const gg::Variable& code) {
  const gg::Variable hidden = gg::relu(gg::layers::dense("decoder/hidden", code, 400));
  return gg::layers::dense("decoder/logits", hidden, pixels);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2) throw std::runtime_error("usage: autoencoder FASHION_MNIST_DIRECTORY");
  const std::filesystem::path directory = arguments[1];
  gg::Graph graph;
  const gg::Variable images = graph.placeholder("images", gg::DType::u8, {"batch", side, side});
  const gg::Variable x = gg::flatten(gg::cast(images, gg::DType::f32)) / 255;
  const gg::Variable hidden = gg::relu(gg::layers::dense("encoder/hidden", x, 400));
  const gg::Variable mean = gg::layers::dense("encoder/mean", hidden, code_size);
  const gg::Variable log_variance = gg::layers::dense("encoder/log_variance", hidden, code_size);
  const gg::Variable code = mean + gg::exp(log_variance / 2) * gg::random_normal(mean);

  // Both terms are in nats per image, whereas a loss is a mean over all elements.
  const gg::Variable reconstruction_loss = pixels * gg::sigmoid_cross_entropy(decode(code), x);
  const gg::Variable divergence =
      gg::mean(gg::sum(gg::square(mean) + gg::exp(log_variance) - log_variance - 1, {1}) / 2);
  gg::Trainer trainer(reconstruction_loss + divergence, gg::Adam{});
  trainer.fit({{images, read_idx(directory / "train-images-idx3-ubyte")}},
              {.epochs = 5,
               .batch_size = 128,
               .validation = gg::Dataset{{images, read_idx(directory / "t10k-images-idx3-ubyte")}},
               .metrics = {divergence.named("divergence")}});

  const gg::layers::SharedWeights sharing;
  const gg::Variable generated_images =
      gg::sigmoid(decode(gg::random_normal({graph, {16, code_size}})));
  gg::save_npy(gg::eval(gg::reshape(generated_images, {-1, side, side})), "new_images.npy");
  std::cout << "wrote new_images.npy\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
