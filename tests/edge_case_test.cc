// Values at kinks, at extremes and with special numbers. docs/numerics.md states the rules.

#include <numbers>

#include "support.h"

namespace {

using Build = std::function<Variable(const Variables&)>;

/// Checks a function of rows alone, and on enough copies of them to fill vectors, tiles and
/// threads.
void check_rows(const std::vector<Tensor>& inputs, const Build& build, const Tensor& expected,
                Tolerance tolerance = {.relative = 1e-5}) {
  for (const std::int64_t copies : {1, 37, 20'011}) {
    CAPTURE(copies);
    FedGraph fed;
    Variables variables;
    for (const Tensor& input : inputs) variables.push_back(fed.feed(stack_copies(input, copies)));
    fed.check(build(variables), stack_copies(expected, copies), tolerance);
  }
}

void check_function(const Numbers& x, const std::function<Variable(const Variable&)>& function,
                    const Numbers& y) {
  check_rows({f32(x)}, [&](const Variables& in) { return function(in[0]); }, f64(y));
}

void check_gradient(const Numbers& x, const std::function<Variable(const Variable&)>& function,
                    const Numbers& gradient) {
  check_function(
      x, [&](const Variable& in) { return gg::gradients(function(in), {in})[0]; }, gradient);
}

Build make_gradient_builder(std::size_t input, const Build& build) {
  return [=](const Variables& in) { return gg::gradients(build(in), {in[input]})[0]; };
}

}  // namespace

TEST_CASE("gradients undo broadcasts and add up repeated indices") {
  const std::vector inputs{f32({2, 3}, {{2, 1}}), f32({1, 10, 100}, {{1, 3}}),
                           f32({1, 2, 3, 4, 5, 6}, {{2, 3}})};
  const Build product = [](const Variables& in) { return in[0] * in[1] * in[2]; };
  check_rows(inputs, make_gradient_builder(0, product), f64({321, 654}, {{2, 1}}));
  check_rows(inputs, make_gradient_builder(1, product), f64({14, 19, 24}, {{1, 3}}));
  check_rows(
      {f32({10, 20, 30}), f32({1, 2, 3, 4})},
      [](const Variables& in) {
        return gg::gradients(gg::gather(in[0], in[0].graph().constant(i64({2, 0, 2, 2})), 1),
                             {in[0]}, in[1])[0];
      },
      f64({2, 0, 8}));
}

TEST_CASE("gradients at ties and kinks") {
  check_gradient({5, 1, 5, 5}, [](const Variable& x) { return gg::max(x, 1); },
                 {1.0 / 3, 0, 1.0 / 3, 1.0 / 3});
  check_gradient({5, 1, 5, 5},
                 [](const Variable& x) { return gg::max_pool(gg::reshape(x, {-1, 1, 2, 2})); },
                 {1, 0, 0, 0});
  for (const std::size_t input : {0, 1})
    check_rows(
        {f32({2}), f32({2})},
        make_gradient_builder(input, [](const Variables& in) { return gg::maximum(in[0], in[1]); }),
        f64({0.5}));
  const Build power = [](const Variables& in) { return gg::pow(in[0], in[1]); };
  check_rows({f32({0, 0, 0, 3}), f32({0, 1, 2, 2})}, make_gradient_builder(0, power),
             f64({0, 1, 0, 6}));
  check_rows({f32({0, 0, 0, 3}), f32({0, 1, 2, 2})}, make_gradient_builder(1, power),
             f64({0, 0, 0, 9.8875106}));
  check_gradient({0, 0}, [](const Variable& x) { return gg::norm(x, 1); }, {0, 0});
  check_gradient({4, 4, 4}, [](const Variable& x) { return gg::standard_deviation(x, 1); },
                 {0, 0, 0});
  check_gradient({0}, gg::abs, {0});
  check_gradient({0}, gg::relu, {0});
  check_gradient({0}, gg::sqrt, {inf});
  check_gradient({3, 0, 5}, [](const Variable& x) { return gg::prod(x, 1); }, {0, 15, 0});
  check_gradient({-1, 0, 3, 6, 7}, [](const Variable& x) { return gg::clip(x, 0, 6); },
                 {0, 1, 1, 1, 0});
  check_gradient({-1, 0, 3, 6, 7}, gg::relu6, {0, 0, 1, 0, 0});
}

TEST_CASE("an unselected branch puts no NaN in any derivative") {
  const auto branches = [](const Variable& x) { return gg::where(x > 0, gg::sqrt(x), 2 * x); };
  check_gradient({-9, 4}, branches, {2, 0.25});
  check_gradient({-9, 4}, [&](const Variable& x) { return gg::gradients(branches(x), {x})[0]; },
                 {0, -1.0 / 32});
  check_gradient({-9, 4}, [](const Variable& x) { return gg::sqrt(gg::relu(x)); }, {0, 0.25});
  check_gradient(
      {0}, [](const Variable& w) { return gg::gradients(gg::square(gg::exp(w) - 1), {w})[0]; },
      {2});
}

TEST_CASE("cross-entropy at its extremes") {
  const Build dense = [](const Variables& in) {
    return gg::softmax_cross_entropy(in[0], in[1], {gg::Reduction::none});
  };
  check_rows({f32({1, -inf, 1}), f32({1, 0, 0})}, dense, Tensor::scalar(std::numbers::ln2));
  check_rows({f32({1, -inf, 1}), f32({1, 0, 0})}, make_gradient_builder(0, dense),
             f64({-0.5, 0, 0.5}));
  const Build first_of_gradient = [&](const Variables& in) {
    return gg::select(make_gradient_builder(0, dense)(in), 1, 0);
  };
  check_rows({f32({0, std::log(3)}), Tensor::scalar(0)},
             make_gradient_builder(0, first_of_gradient), f64({0.1875, -0.1875}));
  check_rows({f32({0, 0}), f32({0, 1})},
             make_gradient_builder(0,
                                   [](const Variables& in) {
                                     return gg::sigmoid_cross_entropy(in[0], in[1],
                                                                      {gg::Reduction::sum});
                                   }),
             f64({0.5, -0.5}));
  check_function({-inf, -inf}, [](const Variable& x) { return gg::logsumexp(x, 1, {true}); },
                 {-inf});
  check_function({inf, 1}, [](const Variable& x) { return gg::logsumexp(x, 1, {true}); }, {inf});
}

TEST_CASE("a fully masked query gives zeros, and a masked NaN does not propagate") {
  const auto column = [](const Numbers& values) { return f32(values, {{1, values.size(), 1}}); };
  const Build attend = [](const Variables& in) {
    return gg::attention(in[0], in[1], in[2], {.mask = gg::cast(in[3], DType::boolean)});
  };
  const std::vector inputs{column({0, 0}), column({0, 0, not_a_number}),
                           column({2, 4, not_a_number}), f32({1, 1, 0, 0, 0, 0}, {{1, 2, 3}})};
  check_rows(inputs, attend, column({3, 0}));
  check_rows(inputs, make_gradient_builder(0, attend), column({0, 0}));
  check_rows(inputs, make_gradient_builder(2, attend), column({0.5, 0.5, 0}));
  check_rows(
      {column({0, 0}), column({0, 0}), column({2, not_a_number})},
      [](const Variables& in) { return gg::attention(in[0], in[1], in[2], {.causal = true}); },
      column({2, not_a_number}));
  // The first query is NaN, but only the second sees the second key and value, with the weight 1/2.
  const Build attend_causally = [](const Variables& in) {
    return gg::attention(in[0], in[1], in[2], {.causal = true});
  };
  const std::vector nan_query{column({not_a_number, 1}), column({0, 0}), column({2, 4})};
  check_rows(nan_query, make_gradient_builder(1, attend_causally), column({not_a_number, 0.5}));
  check_rows(nan_query, make_gradient_builder(2, attend_causally), column({not_a_number, 0.5}));
}

TEST_CASE("large offsets and far tails keep their precision") {
  check_function({30000, 30001, 30002},
                 [](const Variable& x) {
                   return gg::layer_norm(x, x.graph().constant(Tensor::ones({3})),
                                         x.graph().constant(Tensor::zeros({3})));
                 },
                 {-1.2247357, 0, 1.2247357});
  check_function({-200, -30, 0, 200}, gg::softplus, {0, 9.357623e-14, std::numbers::ln2, 200});
  check_gradient({-200, -30, 0, 200}, gg::softplus, {0, 9.357623e-14, 0.5, 1});
  check_gradient({-200, -30, 0, 200}, gg::sigmoid, {0, 9.357623e-14, 0.25, 0});
  for (const auto gelu : {gg::gelu, gg::gelu_tanh}) {
    check_function({-30, 30}, gelu, {0, 30});
    check_gradient({-30, 30}, gelu, {0, 1});
  }
}

TEST_CASE("NaN propagates to every dependent value") {
  const Numbers x{not_a_number, -2, 3};
  check_function(x, gg::relu, {not_a_number, 0, 3});
  check_function(x, [](const Variable& in) { return gg::clip(in, -1, 1); }, {not_a_number, -1, 1});
  check_function(x, [](const Variable& in) { return gg::maximum(0, in) + gg::minimum(in, 0); }, x);
  check_function(x, [](const Variable& in) { return gg::softmax(in); }, Numbers(3, not_a_number));
  check_function(x, [](const Variable& in) { return gg::cast(in >= -2, DType::f32); }, {0, 1, 1});
  for (const Numbers& row : {x, Numbers{3, not_a_number, -2}, Numbers{-2, 3, not_a_number}}) {
    check_function(
        row,
        [](const Variable& in) {
          return gg::concat({gg::max(in, 1, {true}), gg::min(in, 1, {true})}, 1);
        },
        Numbers(2, not_a_number));
    check_function(row,
                   [](const Variable& in) {
                     return gg::flatten(gg::max_pool(gg::expand_dims(in, 1), {.window = 3}));
                   },
                   {not_a_number});
  }
  check_function(
      {-inf, -inf},
      [](const Variable& in) { return gg::flatten(gg::max_pool(gg::expand_dims(in, 1))); }, {-inf});

  for (const std::int64_t size : {3, 300, 900}) {
    FedGraph fed;
    Tensor bias = Tensor::full({size}, -1e4);
    bias.mutable_values<float>()[1] = std::numeric_limits<float>::quiet_NaN();
    Numbers row(size);
    row[1] = not_a_number;
    fed.check(gg::relu(gg::matmul(fed.feed(Tensor::ones({size, size})),
                                  fed.feed(Tensor::ones({size, size}))) +
                       fed.feed(bias)),
              stack_copies(f64(row), size));
  }
}

TEST_CASE("empty reductions and products give identities, also in a used arena") {
  FedGraph fed;
  const Variable empty = fed.feed(Tensor::zeros({2, 0}));
  const Variable y =
      gg::relu(gg::matmul(empty, fed.feed(Tensor::zeros({0, 2}))) + fed.feed(f32({1, -1})));
  const gg::Executor executor(fed.graph);
  for (int run = 0; run < 2; ++run)
    check_close(executor.run({y}, fed.feeds)[0], f64({1, 0, 1, 0}, {{2, 2}}));
  fed.check(
      gg::stack({gg::sum(empty), gg::prod(empty), gg::mean(empty), gg::max(empty), gg::min(empty)}),
      f64({0, 1, not_a_number, -inf, inf}));
}

TEST_CASE("long sums stay accurate along every axis") {
  constexpr std::int64_t count = 4'000'000;
  const double tenth = 0.1F;
  for (const auto& [shape, axis] : std::vector<std::pair<gg::Shape, int>>{{{count}, 0},
                                                                          {{count, 2}, 0},
                                                                          {{2, count}, 1},
                                                                          {{count / 8, 17}, 0},
                                                                          {{2, count / 8, 3}, 1}}) {
    FedGraph fed;
    const Variable total = gg::sum(fed.feed(Tensor::full(shape, 0.1)), axis);
    fed.check(
        total,
        Tensor::full(total.shape(), tenth * static_cast<double>(shape[axis].size()), DType::f64),
        {.relative = 2e-6});
  }
  FedGraph fed;
  const Variable bias = fed.feed(Tensor::zeros({16}));
  const Variable y =
      (fed.feed(Tensor::zeros({500'000, 16})) + bias) * fed.feed(Tensor::full({500'000, 1}, 0.1));
  fed.check(gg::gradients(y, {bias})[0], Tensor::full({16}, tenth * 500'000, DType::f64),
            {.relative = 2e-6});
}

TEST_CASE("integer arithmetic is exact and wraps") {
  FedGraph fed;
  const Variable x =
      fed.feed(Tensor::from<std::int32_t>({16777217, 7, -7, 2147483647, -2147483647 - 1}));
  fed.check(x + 1, f64({16777218, 8, -6, -2147483648.0, -2147483647}), {.relative = 0});
  fed.check(x / 2, f64({8388608, 3, -3, 1073741823, -1073741824}), {.relative = 0});
  fed.check(x / -1, f64({-16777217, -7, 7, -2147483647, -2147483648.0}), {.relative = 0});
  fed.check(fed.feed(Tensor::from<std::uint16_t>({65535})) * 65535, f64({1}));
  constexpr std::int64_t large = (std::int64_t{1} << 60) + 1;
  const Variable total = gg::sum(fed.feed(Tensor::from<std::int64_t>({large, 2})) + large);
  CHECK(fed.eval(total).item<std::int64_t>() == 3 * large + 2);
  check_function({not_a_number, -1e10, 1e10, -1.9, inf},
                 [](const Variable& in) { return gg::cast(in, DType::i8); },
                 {0, -128, 127, -1, 127});
  check_error(gg::ErrorCode::division_by_zero, {"divide", "edge_case_test.cc"},
              [&] { fed.eval(x / (x - 7)); });
  check_error(gg::ErrorCode::out_of_range, {"gather", "16777217", "edge_case_test.cc"},
              [&] { fed.eval(gg::gather(x, x)); });
}

TEST_CASE("a scalar index drops the axis, also after saving") {
  Graph graph;
  const Variable table = graph.constant(f32({1, 2, 3, 4, 5, 6}, {{2, 3}}));
  graph.set_outputs({gg::gather(table, graph.constant(Tensor::scalar(1))),
                     gg::gather(table, graph.constant(i64({1})))});
  const Variables outputs = save_and_load(graph).outputs();
  check_value(outputs[0], f64({4, 5, 6}));
  check_value(outputs[1], f64({4, 5, 6}, {{1, 3}}));
}
