// Gradients of whole models against the CPU. On a GPU they are large enough for the libraries.

#include "tests/cuda/test_device.h"
#include "tests/cuda/test_gpu.h"

namespace {

class Model : public FedGraph {
 public:
  /// The emulator gets smaller batches.
  const std::int64_t scale = gg::engine::cuda::find_real_gpu() ? 16 : 1;

  Variable add_input(const gg::Shape& shape) {
    return feed(make_random_tensor(shape, feeds.size(), DType::f32));
  }
  Variable add_weight(const gg::Shape& shape, double deviation) {
    return weights_.emplace_back(graph.parameter("w" + std::to_string(weights_.size()), shape,
                                                 gg::init::normal(0, deviation)));
  }
  Variable add_dense(const Variable& x, std::int64_t width) {
    const std::int64_t input_width = x.shape()[-1].size();
    const Variable product =
        gg::matmul(x, add_weight({input_width, width}, 1 / std::sqrt(input_width)));
    return product + add_weight({width}, 0.1);
  }

  /// bf16 has 8 significant bits, and the errors of a few layers add up.
  void check_gradients(const Variable& loss) {
    Variables fetches = gg::gradients(loss, weights_);
    fetches.push_back(loss);
    check_against_cpu(fetches, feeds,
                      {.relative = 1e-4, .absolute = 1e-7, .fraction_of_max = 1e-4});
    INFO("in mixed precision");
    check_against_cpu(fetches, feeds, {.relative = 0, .absolute = 1e-4, .fraction_of_max = 4e-2},
                      {.mixed_precision = true});
  }

 private:
  Variables weights_;
};

}  // namespace

TEST_CASE("cuda: a transformer's gradients are right") {
  Model model;
  const std::int64_t batch = 2 * model.scale;
  constexpr std::int64_t length = 64, width = 128, vocabulary = 67;
  const Variable tokens = model.feed(
      gg::init::uniform(0, vocabulary)({DType::f32, {batch, length}}, 1).cast(DType::i64));
  Variable x = gg::embedding(model.add_weight({vocabulary, width}, 1), tokens);
  const Variable gain = 1 + model.add_weight({width}, 0.1);
  Variables heads = gg::split(
      model.add_dense(gg::layer_norm(x, gain, model.add_weight({width}, 0.1)), 3 * width), 3, -1);
  for (Variable& part : heads)
    part = gg::transpose(gg::reshape(part, {batch, length, 2, -1}), {0, 2, 1, 3});
  x += gg::reshape(
      gg::transpose(gg::attention(heads[0], heads[1], heads[2], {.causal = true}), {0, 2, 1, 3}),
      x.shape());
  x += model.add_dense(gg::gelu(model.add_dense(x, 2 * width)), width);
  model.check_gradients(gg::softmax_cross_entropy(model.add_dense(x, vocabulary), tokens));
}

TEST_CASE("cuda: a convolutional network's gradients are right") {
  Model model;
  Variable x = model.add_input({4 * model.scale, 3, 16, 16});
  x = gg::tanh(gg::conv(x, model.add_weight({16, 3, 3, 3}, 0.2), {.padding = 1}));
  x = gg::conv(x, model.add_weight({32, 16, 3, 3}, 0.1), {.padding = 1});
  const Variable gain = 1 + model.add_weight({32}, 0.1);
  x = gg::tanh(gg::batch_norm(x, gain, model.add_weight({32}, 0.1)));
  x = gg::average_pool(
      gg::conv(x, model.add_weight({32, 32, 3, 3}, 0.1), {.stride = 2, .padding = 1}));
  model.check_gradients(gg::mean(gg::square(model.add_dense(gg::flatten(x), 10) - 1)));
}

TEST_CASE("cuda: an LSTM's gradients are right") {
  Model model;
  // The larger one has a library call in each step, and so is launched step by step.
  for (const std::int64_t width : {std::int64_t{16}, 24 * model.scale}) {
    const Variable x = model.add_input({5, 4 * model.scale, 8});
    const Variable input_weights = model.add_weight({8, 4 * width}, 0.3);
    const Variable recurrent_weights = model.add_weight({width, 4 * width}, 1 / std::sqrt(width));
    model.check_gradients(gg::mean(gg::square(
        gg::lstm(x, input_weights, recurrent_weights, model.add_weight({4 * width}, 0.1)).hidden)));
  }
}

TEST_CASE("cuda: gradients through second derivatives are right") {
  Model model;
  const Variable points = model.add_input({256 * model.scale, 2});
  const Variable u =
      model.add_dense(gg::tanh(model.add_dense(gg::tanh(model.add_dense(points, 32)), 32)), 1);
  const Variable slope = gg::gradients(u, {points})[0];
  model.check_gradients(
      gg::mean(gg::square(u + gg::gradients(gg::select(slope, 1, 0), {points})[0])));
}
