// Models whose activations take far more memory than their weights. The tests train small ones.
#pragma once

#include <gradgraph/gradgraph.h>

namespace bench {

/// Its loss, for ids and targets of shape [batch, time] that lie below 64.
inline gradgraph::Variable transformer_loss(
    const gradgraph::Variable& ids, const gradgraph::Variable& targets, int depth, int width,
    std::optional<std::int64_t> ignore_index = std::nullopt) {
  namespace layers = gradgraph::layers;
  gradgraph::Variable x = layers::embedding("tokens", ids, 64, width);
  for (int i = 0; i < depth; ++i) {
    const std::string block = std::to_string(i);
    x += dropout(layers::attention(block + "/attention", layers::layer_norm(block + "/norm1", x), 4,
                                   {.causal = true}),
                 0.1);
    const gradgraph::Variable wide =
        gelu(layers::dense(block + "/up", layers::layer_norm(block + "/norm2", x), 4 * width));
    x += dropout(layers::dense(block + "/down", wide, width), 0.1);
  }
  return softmax_cross_entropy(layers::dense("head", x, 64), targets,
                               {.ignore_index = ignore_index});
}

/// The loss of an LSTM's every output, for x of shape [time, batch, features].
inline gradgraph::Variable sequence_loss(const gradgraph::Variable& x, int width) {
  const gradgraph::layers::Layer layer("lstm", x);
  const gradgraph::Initializer first = gradgraph::init::normal(0, 0.1);
  const gradgraph::Variable outputs =
      lstm(x, layer.parameter("input", {layer.input_size(-1), 4 * width}, first),
           layer.parameter("hidden", {width, 4 * width}, first),
           layer.parameter("bias", {4 * width}, first))
          .outputs;
  return mean(square(outputs - 0.5));
}

}  // namespace bench
