#include <numbers>

#include "op_cases.h"

namespace {

Tensor signal(const Numbers& values) { return f64(values, {{1, 1, values.size()}}); }

/// The op that is the gradient of `y` for `x`, with this upstream gradient.
Variable compute_vjp(const Variable& y, const Variable& x, const Variable& upstream) {
  return gg::gradients(y, {x}, upstream)[0];
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

/// One unit with input weights 0.1 to 0.4, hidden weights 0.5 to 0.8 and bias 0.25, on inputs 1 and
/// -2.
Tensor compute_expected_lstm() {
  double hidden = 0;
  double cell = 0;
  Numbers outputs;
  for (const double x : {1, -2}) {
    const auto gate = [&](int i) { return 0.1 * (i + 1) * x + 0.1 * (i + 5) * hidden + 0.25; };
    cell = logistic(gate(1)) * cell + logistic(gate(0)) * std::tanh(gate(2));
    hidden = outputs.emplace_back(logistic(gate(3)) * std::tanh(cell));
  }
  return f64(outputs, {{2, 1, 1}});
}

Variable build_running_product(In in) {
  const auto step = [&](In carries, In elements) {
    return gg::ScanResult{{carries[0] * elements[0] + in[2]}, {carries[0]}};
  };
  const gg::ScanResult result = gg::scan(step, {in[1]}, {in[0]}, {.reverse = true});
  return result.outputs[0] + result.carries[0];
}

Variable build_nested_scans(In in) {
  const auto inner = [&](In carries, In) {
    return gg::ScanResult{{gg::matmul(carries[0], gg::transpose(in[1]))}};
  };
  const auto outer = [&](In carries, In) {
    return gg::ScanResult{{gg::scan(inner, carries, {}, {.length = 2}).carries[0] + in[0]}};
  };
  return gg::scan(outer, {in[0]}, {}, {.length = 2}).carries[0];
}

Variable with_running_statistics(In in) {
  const auto state = [&](const char* name, double value) {
    return in[0].graph().state(name, Tensor::full({1}, value, in[0].dtype()));
  };
  return gg::batch_norm(
      in[0], in[1], in[2],
      {.running_mean = state("mean", 2), .running_variance = state("variance", 3), .epsilon = 1});
}

}  // namespace

OpTestCases get_image_cases() {
  const Tensor x = signal({1, 5, 3, 4});
  const Tensor w = signal({2, -1});
  const Extremes two{.batched = 2};
  const gg::PoolOptions overlapping{.window = 2, .stride = 1};
  return {
      {"conv",
       {x, w, f64({10})},
       [](In in) { return gg::conv(in[0], in[1], in[2], {.padding = gg::Padding::same()}); },
       signal({7, 17, 12, 18})},
      {"conv",
       {f64({1, 2, 3, 4, 5, 6, 7, 8}, {{1, 2, 2, 2}}), f64({1, 10, 100, 1000}, {{2, 1, 1, 2}})},
       [](In in) {
         return gg::conv(in[0], in[1], {.groups = 2, .layout = gg::Layout::channels_last});
       },
       f64({31, 4200, 75, 8600}, {{1, 2, 1, 2}})},
      {"conv_input_gradient",
       {x, signal({1, 2, 3}), w},
       [](In in) { return compute_vjp(gg::conv(in[0], in[2]), in[0], in[1]); },
       signal({2, 3, 4, -3}),
       two},
      {"conv_weight_gradient",
       {x, signal({1, 2, 3}), w},
       [](In in) { return compute_vjp(gg::conv(in[0], in[2]), in[2], in[1]); },
       signal({20, 23}),
       two},
      {"max_pool",
       {f64({1, 5, 3, 4, 2, 0}, {{1, 1, 2, 3}})},
       [](In in) { return gg::max_pool(in[0], {.padding = {0, 1}}); },
       f64({4, 5}, {{1, 1, 1, 2}})},
      {"max_pool_gradient",
       {x, signal({1, 2, 4})},
       [=](In in) { return compute_vjp(gg::max_pool(in[0], overlapping), in[0], in[1]); },
       signal({0, 3, 0, 4}),
       two},
      {"max_pool_select",
       {x, signal({6, 7, 8, 9})},
       [](In in) { return gg::call_op("max_pool_select", in)[0]; },
       signal({7, 9}),
       two},
      {"average_pool",
       {x},
       [](In in) { return gg::average_pool(in[0], {.padding = 1}); },
       signal({1, 4, 4})},
      {"average_pool_gradient",
       {x, signal({2, 4, 8})},
       [=](In in) { return compute_vjp(gg::average_pool(in[0], overlapping), in[0], in[1]); },
       signal({1, 3, 6, 4}),
       two},
  };
}

OpTestCases get_attention_cases() {
  // The second query's scores are 0 and ln 3, so its weights are 1/4 and 3/4.
  const Tensor query = f64({0, 1}, {{1, 1, 2, 1}});
  const Tensor key = f64({0, std::log(3)}, {{1, 1, 2, 1}});
  const Tensor value = f64({4, 8}, {{1, 1, 2, 1}});
  const Extremes three{.batched = 3};
  return {
      {"attention",
       {query, key, value},
       [](In in) { return gg::attention(in[0], in[1], in[2], {.causal = true}); },
       f64({4, 7}, {{1, 1, 2, 1}}),
       three},
      {"attention",
       {query.reshaped({1, 2, 1, 1}), key, value, f64({std::log(3), 0})},
       [](In in) { return gg::attention(in[0], in[1], in[2], {.mask = in[3], .scale = 2}); },
       f64({5, 7}, {{1, 2, 1, 1}}),
       three},
      {"attention",
       {query, f64({0, std::log(3), 9}, {{1, 1, 3, 1}}), f64({4, 8, 9}, {{1, 1, 3, 1}})},
       [](In in) {
         const Variable length = in[0].graph().constant(Tensor::scalar(2));
         return gg::attention(in[0], in[1], in[2], {.causal = true, .key_length = length});
       },
       f64({4, 7}, {{1, 1, 2, 1}}),
       three},
      {"attention_gradient",
       {query, key, value, f64({1, 10}, {{1, 1, 2, 1}})},
       [](In in) { return gg::concat(gg::call_op("attention_gradient", in), 2); },
       f64({std::log(3), 7.5 * std::log(3), -7.5, 7.5, 3, 8}, {{1, 1, 6, 1}}),
       {.batched = 4}},
  };
}

OpTestCases get_network_cases() {
  const Tensor logits = f64({0, std::log(3), 1, 1}, {{2, 2}});
  const double log_two = std::numbers::ln2;
  const gg::LossOptions each{gg::Reduction::none};
  return {
      {"softmax",
       {logits},
       [](In in) { return gg::softmax(in[0]); },
       f64({0.25, 0.75, 0.5, 0.5}, {{2, 2}})},
      {"softmax",
       {f64({0, std::log(3)}, {{2, 1}})},
       [](In in) { return gg::softmax(in[0], 0); },
       f64({0.25, 0.75}, {{2, 1}})},
      {"log_softmax",
       {logits},
       [](In in) { return gg::log_softmax(in[0]); },
       f64({-2 * log_two, std::log(0.75), -log_two, -log_two}, {{2, 2}})},
      {"softmax_cross_entropy",
       {logits, i64({0, 1})},
       [](In in) { return gg::softmax_cross_entropy(in[0], in[1]); },
       Tensor::scalar(1.5 * log_two),
       {.batched = 2}},
      {"softmax_cross_entropy",
       {logits, f64({0.5, 0, 0.25, 0.75}, {{2, 2}})},
       [=](In in) { return gg::softmax_cross_entropy(in[0], in[1], each); },
       f64({log_two, log_two}),
       {.batched = 2}},
      {"layer_norm",
       {f64({1, 7, 4, 4}, {{2, 2}}), f64({5, 10}), f64({1, 2})},
       [](In in) { return gg::layer_norm(in[0], in[1], in[2], {.epsilon = 16}); },
       f64({-2, 8, 1, 2}, {{2, 2}})},
      {"batch_norm",
       {f64({1, 7, 1, 7}, {{2, 1, 2}}), f64({5}), f64({1})},
       [](In in) { return gg::batch_norm(in[0], in[1], in[2], {.epsilon = 16}); },
       f64({-2, 4, -2, 4}, {{2, 1, 2}})},
      {"batch_norm",
       {f64({1, 7}, {{2, 1}}), f64({5}), f64({1})},
       with_running_statistics,
       f64({-1.5, 13.5}, {{2, 1}})},
      {"lstm",
       {f64({1, -2}, {{2, 1, 1}}), f64({0.1, 0.2, 0.3, 0.4}, {{1, 4}}),
        f64({0.5, 0.6, 0.7, 0.8}, {{1, 4}}), f64({0.25, 0.25, 0.25, 0.25})},
       [](In in) { return gg::lstm(in[0], in[1], in[2], in[3]).outputs; },
       compute_expected_lstm()},
      // From the back: 2, 2 * 4 + 1 = 9, 9 * 3 + 1 = 28, 28 * 2 + 1 = 57.
      {"scan",
       {f64({2, 3, 4}), Tensor::scalar(2.0), Tensor::scalar(1.0)},
       build_running_product,
       f64({85, 66, 59})},
      // With W^2 = [[1, 2], [0, 1]]: (1, 1), then (3, 1) + (1, 1), then (8, 2) + (1, 1).
      {"scan",
       {f64({1, 1}, {{1, 2}}), f64({1, 1, 0, 1}, {{2, 2}})},
       build_nested_scans,
       f64({9, 3}, {{1, 2}})},
  };
}
