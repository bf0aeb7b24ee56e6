// Quantized and spectral ops, ONNX Runtime's fused ops and the tanh GELU. tests/interop/run
// compares many more cases with ONNX Runtime.

#include <absl/strings/substitute.h>

#include <cmath>

#include "models.h"

namespace {

/// The gradient of the sum of `y` for the input `x`.
Tensor compute_input_gradient(const Graph& graph, const Tensor& x) {
  return gg::eval(gg::gradients(graph["y"], {graph["x"]})[0], {{graph["x"], x}});
}

TEST_CASE("quantization rounds and saturates, and passes the gradient within its range") {
  const Graph graph = save_and_load(
      import_onnx(R"(g (float[1, 4] x) => (float[4, 1] y) <float scale = {0.5}, int8 zero = {120}> {
    q = QuantizeLinear(x, scale, zero)  t = Transpose(q)  y = DequantizeLinear(t, scale, zero) })"));
  const Tensor x = f32({0.25, 0.75, -1.1, 9}, {{1, 4}});
  check_value(graph["q"], f32({120, 122, 118, 127}, {{1, 4}}).cast(DType::i8), {{graph["x"], x}});
  check_value(graph["y"], f32({0, 1, -1, 3.5}, {{4, 1}}), {{graph["x"], x}});
  check_close(compute_input_gradient(graph, x), f32({1, 1, 1, 0}, {{1, 4}}));
  CHECK(graph.parameters().empty());
}

TEST_CASE("an ordinary cast to an integer passes no gradient") {
  const Graph graph =
      import_onnx("g (float[1] x) => (float[1] y) { i = Cast<to = 3>(x)  y = Cast<to = 1>(i) }");
  check_close(compute_input_gradient(graph, f32({2.5})), f32({0}));
}

TEST_CASE("a weight trains through its quantization") {
  const Graph graph = import_onnx(
      R"(g (float[1, 2] x) => (float[1, 1] y) <float[2, 1] w = {1.1, 2.4}, float scale = {0.5}> {
    q = QuantizeLinear(w, scale)  rounded = DequantizeLinear(q, scale)  y = MatMul(x, rounded) })");
  gg::Trainer(gg::sum(graph["y"]), gg::Sgd{.learning_rate = 0.1})
      .step({{graph["x"], f32({1, 2}, {{1, 2}})}});
  check_close(graph["w"].value(), f32({1, 2.2}, {{2, 1}}));
}

TEST_CASE("an integer matmul is exact, and differentiable after a dynamic quantization") {
  const Graph sums = import_onnx(
      "g (uint8[1, n] x) => (int32[1, 1] y) { t = Transpose(x)  y = MatMulInteger(x, t) }");
  CHECK(gg::eval(sums["y"], {{sums["x"], Tensor::full({1, 1001}, 255, DType::u8)}}).item<int>() ==
        1001 * 255 * 255);

  const Graph graph = import_onnx(
      R"(g (float[1, 2] x) => (float[1, 1] y) <int8[2, 1] w = {3, -2}, int8 offset = {1}> {
    q, scale, zero = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, zero, offset)
    f = Cast<to = 1>(i)  y = Mul(f, scale) })");
  const Tensor x = f32({-55, 200}, {{1, 2}});
  check_value(graph["y"], f32({-710}, {{1, 1}}), {{graph["x"], x}});
  check_close(compute_input_gradient(graph, x), f32({2, -3}, {{1, 2}}));
}

TEST_CASE("MatMulNBits unpacks the low bits of a byte first") {
  const Graph graph = import_onnx(
      R"(g (float[1, 3] x) => (float[1, 1] y) <uint8[1, 1, 8] w = {161, 15, 0, 0, 0, 0, 0, 0}, float[1] scale = {0.5}> {
    y = com.microsoft.MatMulNBits<K = 3, N = 1, bits = 4, block_size = 16>(x, w, scale) })");
  check_close(compute_input_gradient(graph, Tensor::ones({1, 3})), f32({-3.5, 1, 3.5}, {{1, 3}}));
}

TEST_CASE("ONNX Runtime's attention ops mask later keys and append to the past") {
  // The queries are 0, so each result is the mean of the visible values.
  const Graph fused = import_onnx(
      R"(g (float[1, 3, 1] x) => (float[1, 3, 1] y) <float[1, 3] w = {0, 1, 2}, float[3] b = {0, 0, 1}, int32[1] end = {2}> {
    y = com.microsoft.Attention<num_heads = 1, unidirectional = 1>(x, w, b, end) })");
  check_value(fused["y"], f32({3, 5, 5}, {{1, 3, 1}}), {{fused["x"], f32({1, 3, 8}, {{1, 3, 1}})}});
  CHECK((fused["w"].is_trainable() && fused["b"].is_trainable()));

  const Graph grouped = import_onnx(
      R"(g (float[1, 1, 1] x, float[1, 1, 4, 1] past, int32[1] last, int32 total) => (float[1, 1, 2] y) {
    q = Constant<value = float[1, 1, 2] {0, 0}>()
    y, keys, values = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(q, x, x, past, past, last, total) })");
  const gg::Feeds feeds{{grouped["x"], f32({6}, {{1, 1, 1}})},
                        {grouped["past"], f32({1, 2, 99, 99}, {{1, 1, 4, 1}})},
                        {grouped["last"], i64({2}).cast(DType::i32)},
                        {grouped["total"], Tensor::scalar(3)}};
  check_value(grouped["y"], f32({3, 3}, {{1, 1, 2}}), feeds);
  check_value(grouped["values"], f32({1, 2, 6, 0}, {{1, 1, 4, 1}}), feeds);
}

TEST_CASE("Attention's scores have the dtype of its query, whatever the softmax's precision") {
  const Graph graph = import_onnx(R"(g (float[1, 1, 2, 1] x) => (float[1, 1, 2, 2] scores) {
    y, , , scores = Attention<qk_matmul_output_mode = 3, softmax_precision = 11>(x, x, x) })",
                                  23);
  CHECK(graph["scores"].dtype() == DType::f32);
  check_close(run_model(graph, Tensor::ones({1, 1, 2, 1})), Tensor::full({1, 1, 2, 2}, 0.5));
}

TEST_CASE("an STFT transforms each windowed frame") {
  const auto import_stft = [](int step) {
    return import_onnx(absl::Substitute(
        R"(g (float[1, n, 1] x) => (float[1, ?, 2, 2] y) <int64 step = {$0}, float[2] window = {1, 2}> {
    y = STFT(x, step, window) })",
        step));
  };
  const Graph graph = import_stft(3);
  check_close(run_model(graph, f32({1, 2, 3, 4, 5, 6}, {{1, 6, 1}})),
              f32({5, 0, -3, 0, 14, 0, -6, 0}, {{1, 2, 2, 2}}));
  CHECK(graph.parameters().empty());
  check_error(gg::ErrorCode::invalid_argument, {"frame_step must be at least 1, not 0"},
              [&] { import_stft(0); });
}

TEST_CASE("the tanh GELU is fused from its decompositions, and other cubics are not") {
  const auto import_gelu = [](const std::string& argument, double coefficient) {
    return import_onnx(absl::Substitute(R"(g (float[2] x) => (float[2] y) {
      half = Constant<value = float {0.5}>()  one = Constant<value = float {1}>()  three = Constant<value = float {3}>()
      slope = Constant<value = float {0.7978845608}>()  c = Constant<value = float {$1}>()
      $0  t = Tanh(u)  gate = Add(t, one)  h = Mul(x, half)  y = Mul(h, gate) })",
                                        argument, coefficient));
  };
  for (const char* argument :
       {"p = Pow(x, three)  m = Mul(p, c)  s = Add(x, m)  u = Mul(s, slope)",
        "a = Mul(x, slope)  b = Mul(c, x)  m = Mul(b, x)  s = Add(one, m)  u = Mul(a, s)"}) {
    for (const double coefficient : {0.044715, 0.0448}) {
      const Graph graph = import_gelu(argument, coefficient);
      CHECK(depends_on_op(graph["y"], "tanh") == (coefficient != 0.044715));
      const auto gelu = [&](double x) {
        return x / 2 * (1 + std::tanh(0.7978845608 * (x + coefficient * x * x * x)));
      };
      check_value(graph["y"], f32({gelu(-1), gelu(2)}), {{graph["x"], f32({-1, 2})}},
                  {.absolute = 1e-6});
    }
  }
}

}  // namespace
