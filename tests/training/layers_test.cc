// Layers and initializers.

#include <numbers>
#include <numeric>

#include "references.h"

using gg::ErrorCode;
namespace init = gg::init;
namespace layers = gg::layers;

namespace {

/// As in references.py.
Tensor make_sine_tensor(const gg::Shape& shape) {
  const gg::Integers sizes = shape.sizes();
  Tensor tensor = Tensor::uninitialized(shape, DType::f64);
  const double start = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  for (int i = 0; double& value : tensor.mutable_values<double>())
    value = std::sin(1.7 * i++ + start);
  return tensor;
}

/// Inputs whose leading sizes are unknown while the layer is built.
struct Inputs {
  void check(const std::string& name, const Variable& output) const {
    for (const Variable& weight : gg::weights_of(graph))
      weight.set_value(make_sine_tensor(weight.shape()));
    const gg::Feeds feeds{{sequence, make_sine_tensor({2, 3, 4})},
                          {context, make_sine_tensor({2, 5, 6})},
                          {image, make_sine_tensor({1, 4, 3, 3})}};
    INFO(name);
    CHECK(output.name() == name);
    check_close(gg::eval(output, feeds, {.mode = gg::Mode::training}), reference("layer/" + name),
                {.relative = 1e-9, .absolute = 1e-12});
  }

  Graph graph;
  Variable sequence = graph.placeholder("sequence", DType::f64, {-1, -1, 4});
  Variable context = graph.placeholder("context", DType::f64, {-1, -1, 6});
  Variable image = graph.placeholder("image", DType::f64, {-1, 4, -1, -1});
};

/// Checks the variance, and the largest magnitude in standard deviations.
void check_distribution(const gg::Initializer& initializer, const gg::Shape& shape, double variance,
                        double min_extent, double max_extent) {
  const Variable w = Graph().parameter("w", shape, initializer, DType::f64);
  check_close(gg::eval(gg::mean(w * w)), Tensor::scalar(variance), {.relative = 0.03});
  const double extent = gg::eval(gg::max(gg::abs(w))).item<double>() / std::sqrt(variance);
  CHECK(extent > min_extent);
  CHECK(extent <= max_extent);
}

}  // namespace

TEST_CASE("layers compute what PyTorch's do") {
  const Inputs in;
  in.check("dense", layers::dense("dense", in.sequence, 2));
  in.check("conv", layers::conv("conv", in.image, 2, {.groups = 2}));
  in.check("layer_norm", layers::layer_norm("layer_norm", in.sequence));
  in.check("batch_norm", layers::batch_norm("batch_norm", in.image));
  in.check("self_attention", layers::attention("self_attention", in.sequence, 2, {.causal = true}));
  in.check("cross_attention",
           layers::attention("cross_attention", in.sequence, 2, {.context = in.context}));
  in.check("rotary_attention",
           layers::attention("rotary_attention", in.sequence, 2, {.rotary = true}));
  in.check("conv_transpose", layers::conv_transpose("conv_transpose", in.image, 2,
                                                    {.window = 4, .stride = 2, .groups = 2}));
  in.check("rms_norm", layers::rms_norm("rms_norm", in.sequence));
  in.check("group_norm", layers::group_norm("group_norm", in.image, 2));
  in.check("instance_norm", layers::instance_norm("instance_norm", in.image));
  in.check("gru", layers::gru("gru", in.sequence, 2).outputs);
  in.check("lstm", layers::lstm("lstm", in.sequence, 2).outputs);
}

TEST_CASE("layers name their parameters, and share them only on request") {
  FedGraph fed;
  const Variable ids = fed.feed(i64({2, 0}));
  const gg::NameScope scope(fed.graph, "model");
  const Variable x =
      layers::embedding("tokens", ids, 3, 1, {.initializer = init::from(f64({1, 2, 3}, {{3, 1}}))});
  const auto triple = [](const Variable& input) {
    return layers::dense("triple", input, 1, {.bias = false, .initializer = init::constant(3)});
  };
  const Variable once = triple(x);
  check_error(ErrorCode::already_exists, {"'model/triple/weights'", "SharedWeights"},
              [&] { triple(x); });
  {
    const layers::SharedWeights sharing;
    fed.check(triple(once), f64({27, 9}, {{2, 1}}));
    const auto step = [&](const Variables& carries, const Variables&) {
      return gg::ScanResult{{triple(carries[0])}};
    };
    fed.check(gg::scan(step, {x}, {}, {.length = 3}).carries[0], f64({81, 27}, {{2, 1}}));
    check_error(ErrorCode::shape_mismatch, {"f32[1, 2]", "f32[1, 1]"},
                [&] { layers::dense("triple", x, 2); });
  }
  CHECK(fed.graph.parameters().size() == 2);
  CHECK(fed.graph["model/triple"].is(once));
  CHECK(fed.graph["model/tokens/table"].is_trainable());

  const Inputs in;
  CHECK(layers::conv("nhwc", in.graph.clone().placeholder("x", DType::f32, {"batch", 9, 5}), 7,
                     {.stride = 2, .layout = gg::Layout::channels_last})
            .shape() == gg::Shape{"batch", 5, 7});
  CHECK(
      layers::attention("kept", Graph().placeholder("x", DType::f32, {"batch", 5, 4}), 2).shape() ==
      gg::Shape{"batch", 5, 4});
  check_error(ErrorCode::shape_mismatch, {"layer 'a'", "axis -1"},
              [&] { layers::dense("a", in.image, 1); });
  check_error(ErrorCode::dtype_mismatch, {"layer 'a'", "cast"},
              [&] { layers::dense("a", ids, 1); });
  check_error(ErrorCode::shape_mismatch, {"3 heads"},
              [&] { layers::attention("a", in.sequence, 3); });
  check_error(ErrorCode::shape_mismatch, {"3 groups"},
              [&] { layers::conv("a", in.image, 3, {.groups = 3}); });
  CHECK(in.graph.parameters().empty());
}

TEST_CASE("a layer that throws is rolled back, so its name can be reused") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {1, 2, 4});
  const std::string before = serialize_graph(graph);
  check_error(ErrorCode::shape_mismatch, {"does not fit"},
              [&] { layers::conv("a", x, 2, {.window = 5, .padding = 0}); });
  check_error(ErrorCode::dtype_mismatch, {"integers"}, [&] { layers::embedding("a", x, 3, 3); });
  check_error(ErrorCode::shape_mismatch, {"broadcast"},
              [&] { layers::attention("a", x, 2, {.mask = x}); });
  check_error(ErrorCode::shape_mismatch, {"initial hidden"},
              [&] { layers::lstm("a", x, 2, {.initial_hidden = x}); });
  CHECK((serialize_graph(graph) == before));
  check_value(layers::dense("a", x, 1, {.initializer = init::ones()}), f64({4, 4}, {{1, 2, 1}}),
              {{x, Tensor::ones({1, 2, 4})}});
}

TEST_CASE("initializers have their variances and bounds") {
  const auto uniform = [](const gg::Initializer& initializer, const gg::Shape& shape,
                          double variance) {
    check_distribution(initializer, shape, variance, 1.72, std::numbers::sqrt3);
  };
  const gg::Shape dense{100, 400};
  uniform(init::xavier_uniform(), dense, 2.0 / 500);
  uniform(init::sigmoid_uniform(), dense, 32.0 / 500);
  uniform(init::he_uniform(), {200, 20, 3, 3}, 2.0 / 180);
  uniform(init::lecun_uniform(), dense, 1.0 / 100);
  uniform(init::fan_in_uniform(), dense, 1.0 / 300);
  uniform(init::variance_scaling({3, init::Fan::out, init::Distribution::uniform}), {200, 20, 9},
          3.0 / 1800);
  check_distribution(init::lecun(), dense, 1.0 / 100, 3, 6);
  // A standard normal that is truncated at 2 has deviation 0.87962566.
  check_distribution(init::truncated_normal(0, 2), dense, 4 * 0.7737413, 2.25, 2 / 0.8796256);
  check_distribution(
      init::variance_scaling({1, init::Fan::average, init::Distribution::truncated_normal}), dense,
      1.0 / 250, 2.25, 2 / 0.8796256);
  check_close(init::identity()({DType::f64, {2, 3}}, 0), f64({1, 0, 0, 0, 1, 0}, {{2, 3}}));
  check_error(ErrorCode::shape_mismatch, {"matrix"},
              [] { init::identity()({DType::f32, {2}}, 0); });
  check_error(ErrorCode::shape_mismatch, {"f32[1]", "f32[2]"},
              [] { init::from(f32({1}))({DType::f32, {2}}, 0); });
}
