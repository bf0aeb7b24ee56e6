// The fast kernels against plain loops, at sizes that reach each of their paths.

#include <numbers>

#include "support.h"

namespace {

using Function = Variable (*)(const gg::Input&);

/// Values of every magnitude, and the special ones.
Numbers make_sweep_values() {
  Numbers values{0,     -0.0, inf,  -inf, not_a_number, 1,      -1,   88.7,  89,  -87, -103,
                 709.7, 710,  -708, -740, 1e-42,        1e-310, 3e38, 1e300, 0.5, 2.5};
  for (int i = -1500; i < 700; ++i)
    values.insert(values.end(), {std::pow(1.021, i), -std::pow(1.021, i)});
  return values;
}

void check_accuracy(const char* name, Function function, long double (*exact)(long double),
                    double ulps, double absolute_ulps = 0) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    CAPTURE(name, to_string(dtype));
    const Tensor x = f64(make_sweep_values()).cast(dtype);
    Numbers y;
    for (const double value : x.to_vector<double>()) y.push_back(static_cast<double>(exact(value)));
    const bool is_f32 = dtype == DType::f32;
    const double ulp = is_f32 ? 0x1p-23 : 0x1p-52;
    FedGraph fed;
    const Variable result = function(fed.feed(x));
    fed.check(result, f64(y).cast(dtype),
              {.relative = ulps * ulp,
               .absolute = absolute_ulps * ulp + (is_f32 ? 0x1p-126 : 0x1p-1022)});
  }
}

Tolerance get_matmul_tolerance(DType dtype) {
  return {.relative = 0, .fraction_of_max = dtype == DType::f32 ? 1e-5 : 1e-13};
}

/// Checks y and the gradients of sum(y * upstream), in both float types.
void check_with_gradients(const std::vector<Tensor>& inputs, const Tensor& upstream,
                          const std::function<Variable(const Variables&)>& build,
                          const std::vector<Numbers>& expected) {
  for (const DType dtype : {DType::f32, DType::f64}) {
    FedGraph fed;
    Variables variables;
    for (const Tensor& input : inputs) variables.push_back(fed.feed(input.cast(dtype)));
    const Variable y = build(variables);
    Variables results = gg::gradients(y, variables, fed.feed(upstream.cast(dtype)));
    results.insert(results.begin(), y);
    for (const gg::ExecutorOptions& options :
         {gg::ExecutorOptions{.threads = 1}, {.threads = 2}, {.threads = 3, .optimize = false}}) {
      const std::vector<Tensor> values = gg::Executor(fed.graph, options).run(results, fed.feeds);
      for (std::size_t i = 0; i < values.size(); ++i) {
        CAPTURE(to_string(dtype), options.threads, i);
        check_close(values[i], f64(expected[i], results[i].shape()), get_matmul_tolerance(dtype));
      }
    }
  }
}

/// A sum of products y[k] += a[i] * b[j], with its gradients.
struct Bilinear {
  Bilinear(const gg::Shape& a_shape, const gg::Shape& b_shape, const gg::Shape& y_shape)
      : inputs{make_random_tensor(a_shape, 1), make_random_tensor(b_shape, 2)},
        upstream(make_random_tensor(y_shape, 3)),
        results{Numbers(y_shape.element_count()), Numbers(a_shape.element_count()),
                Numbers(b_shape.element_count())} {}

  void add_term(std::int64_t k, std::int64_t i, std::int64_t j) {
    results[0][k] += a[i] * b[j];
    results[1][i] += g[k] * b[j];
    results[2][j] += g[k] * a[i];
  }

  std::vector<Tensor> inputs;
  Tensor upstream;
  std::vector<Numbers> results;
  std::span<double> a = inputs[0].mutable_values<double>();
  std::span<double> b = inputs[1].mutable_values<double>();
  std::span<double> g = upstream.mutable_values<double>();
};

void check_matmul(int batch, int rows, int depth, int columns, bool transposed) {
  CAPTURE(batch, rows, depth, columns, transposed);
  Bilinear sum({batch, rows, depth},
               transposed ? gg::Shape{batch, columns, depth} : gg::Shape{depth, columns},
               {batch, rows, columns});
  for (int row = 0; row < batch * rows; ++row) {
    for (int k = 0; k < depth; ++k) {
      for (int j = 0; j < columns; ++j)
        sum.add_term(row * columns + j, row * depth + k,
                     transposed ? (row / rows * columns + j) * depth + k : k * columns + j);
    }
  }
  check_with_gradients(
      sum.inputs, sum.upstream,
      [&](const Variables& in) {
        return gg::matmul(in[0], transposed ? gg::matrix_transpose(in[1]) : in[1]);
      },
      sum.results);
}

struct ConvCase {
  int batch;
  int channels;
  int filters;
  int height;
  int width;
  int window = 3;
  int stride = 1;
  int padding = 1;
  int dilation = 1;
  int groups = 1;
  /// Put into the input and into the upstream gradient, if not 0.
  double special = 0;
};

void check_conv(const ConvCase& c) {
  CAPTURE(c.batch, c.channels, c.filters, c.height, c.window, c.stride, c.groups, c.special);
  const auto get_output_size = [&](int size) {
    return (size + 2 * c.padding - c.dilation * (c.window - 1) - 1) / c.stride + 1;
  };
  const int per_group = c.channels / c.groups;
  const int pixels = get_output_size(c.height) * get_output_size(c.width);
  const int taps = c.window * c.window;
  Bilinear sum({c.batch, c.channels, c.height, c.width}, {c.filters, per_group, c.window, c.window},
               {c.batch, c.filters, get_output_size(c.height), get_output_size(c.width)});
  if (c.special != 0) sum.a[0] = sum.g[sum.g.size() - 2 * get_output_size(c.width) - 3] = c.special;
  for (int k = 0; k < c.batch * c.filters * pixels; ++k) {
    const int filter = k / pixels % c.filters;
    const int first_plane =
        k / pixels / c.filters * c.channels + filter / (c.filters / c.groups) * per_group;
    for (int tap = 0; tap < taps; ++tap) {
      const int y = k % pixels / get_output_size(c.width) * c.stride + tap / c.window * c.dilation -
                    c.padding;
      const int x =
          k % get_output_size(c.width) * c.stride + tap % c.window * c.dilation - c.padding;
      if (y < 0 || y >= c.height || x < 0 || x >= c.width) continue;
      for (int i = 0; i < per_group; ++i)
        sum.add_term(k, ((first_plane + i) * c.height + y) * c.width + x,
                     (filter * per_group + i) * taps + tap);
    }
  }
  const gg::ConvOptions options{
      .stride = c.stride, .padding = c.padding, .dilation = c.dilation, .groups = c.groups};
  check_with_gradients(
      sum.inputs, sum.upstream,
      [&](const Variables& in) { return gg::conv(in[0], in[1], options); }, sum.results);
}

/// Checks against the definition in plain ops, which other tests check by hand.
void check_against_reference(const std::vector<Tensor>& inputs,
                             const std::function<Variable(const Variables&)>& optimized,
                             const std::function<Variable(const Variables&)>& reference) {
  FedGraph fed;
  Variables variables;
  for (const Tensor& input : inputs) variables.push_back(fed.feed(input));
  const Variable y = reference(variables);
  const Tensor upstream = make_random_tensor(fed.eval(y).shape(), 9);
  Variables results = gg::gradients(y, variables, fed.feed(upstream));
  results.insert(results.begin(), y);
  std::vector<Numbers> expected;
  for (const Tensor& value : gg::Executor(fed.graph, {.optimize = false}).run(results, fed.feeds))
    expected.push_back(value.to_vector<double>());
  check_with_gradients(inputs, upstream, optimized, expected);
}

}  // namespace

TEST_CASE("elementary functions are accurate for every magnitude and special value") {
  using Real = long double;
  for_each_instruction_set([] {
    check_accuracy("exp", gg::exp, [](Real x) { return std::exp(x); }, 2);
    check_accuracy("expm1", gg::expm1, [](Real x) { return std::expm1(x); }, 3);
    check_accuracy("log", gg::log, [](Real x) { return std::log(x); }, 4);
    check_accuracy("log1p", gg::log1p, [](Real x) { return std::log1p(x); }, 4);
    check_accuracy("tanh", gg::tanh, [](Real x) { return std::tanh(x); }, 4);
    check_accuracy("sigmoid", gg::sigmoid, [](Real x) { return 1 / (1 + std::exp(-x)); }, 4);
    check_accuracy("erf", gg::erf, [](Real x) { return std::erf(x); }, 4);
    check_accuracy("sin", gg::sin, [](Real x) { return std::sin(x); }, 4, 1);
    check_accuracy("cos", gg::cos, [](Real x) { return std::cos(x); }, 4, 1);
    check_accuracy("round", gg::round, [](Real x) { return std::nearbyint(x); }, 0);
    check_accuracy(
        "gelu", gg::gelu,
        [](Real x) { return x < -1e3 ? 0 : x * std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2; },
        8, 0.01);
  });
}

TEST_CASE("pow follows C for every pair of special values") {
  const Numbers values{0, 1, -1, 0.5, -0.5, 2, -2, 3, -3, 7.25, 40, inf, -inf, not_a_number};
  Numbers expected;
  for (const double base : values) {
    for (const double exponent : values) expected.push_back(std::pow(base, exponent));
  }
  for_each_instruction_set([&] {
    FedGraph fed;
    const Variable x = fed.feed(f32(values));
    fed.check(gg::pow(gg::expand_dims(x, 1), x), f32(expected, {{values.size(), values.size()}}),
              {.relative = 2e-7, .absolute = 1e-38});
  });
}

TEST_CASE("casts between all dtypes match the scalar conversion") {
  Numbers values = make_sweep_values();
  values.insert(values.end(),
                {2049, 2051, 257, 259, 65519, 65520});  // Ties and overflow in narrow floats.
  for_each_instruction_set([&] {
    for (int from = 0; from <= static_cast<int>(DType::f64); ++from) {
      for (int to = 0; to <= static_cast<int>(DType::f64); ++to) {
        CAPTURE(from, to);
        FedGraph fed;
        const Tensor x = f64(values).cast(static_cast<DType>(from));
        const Variable y = gg::cast(fed.feed(x), static_cast<DType>(to));
        check_close(fed.eval(y), x.cast(static_cast<DType>(to)), {.relative = 0});
      }
    }
  });
}

TEST_CASE("matmul and its gradients match plain loops") {
  for_each_instruction_set([] {
    for (int size = 1; size <= 70; size += 3)
      check_matmul(1 + size % 3, size % 17 + 1, size % 11 + 1, size, size % 2 == 0);
    check_matmul(1, 401, 531, 133, false);
    check_matmul(3, 67, 300, 290, true);
    check_matmul(1, 2, 700, 1030, false);
    check_matmul(2, 2000, 33, 3, false);
  });
}

TEST_CASE("convolution and its gradients match plain loops") {
  for_each_instruction_set([] {
    check_conv({3, 16, 16, 12, 12});
    check_conv({7, 19, 35, 13, 10});
    check_conv({2, 8, 9, 17, 18, 3, 1, 0});
    check_conv({2, 8, 9, 17, 18, 3, 1, 2});
    check_conv({5, 1, 32, 14, 14});
    check_conv({4, 6, 10, 15, 11, 3, 2, 1, 2, 2});
    check_conv({3, 24, 24, 9, 9, 5, 1, 2, 1, 24});
    check_conv({2, 16, 32, 8, 8, 1, 2, 0});
  });
}

TEST_CASE("a convolution that is split by filters, rows or images matches plain loops") {
  for_each_instruction_set([] {
    for (const int padding : {0, 1, 2}) check_conv({1, 9, 12, 27, 22, 3, 1, padding});
    check_conv({1, 70, 75, 13, 14});
  });
  check_conv({1, 260, 272, 7, 6});
  check_conv({3, 170, 140, 7, 8});
  check_conv({1, 16, 80, 24, 24, 3, 1, 0, 1, 1, inf});
}

TEST_CASE("a NaN or an infinity in a convolution reaches only what depends on it") {
  for (const double special : {not_a_number, inf})
    check_conv({.batch = 4,
                .channels = 16,
                .filters = 16,
                .height = 16,
                .width = 16,
                .padding = 0,
                .special = special});
}

TEST_CASE("pooling matches maxima and means of slices") {
  const auto stack_windows = [](const Variable& x, int stride, int dilation) {
    Variables taps;
    for (int tap = 0; tap < 4; ++tap) {
      const auto make_slice = [&](int axis, int i) {
        return gg::Slice{axis, i * dilation, x.shape()[axis].size() - (1 - i) * dilation, stride};
      };
      taps.push_back(gg::slice(gg::slice(x, make_slice(2, tap / 2)), make_slice(3, tap % 2)));
    }
    return gg::stack(taps);
  };
  for_each_instruction_set([&] {
    for (const auto& [stride, dilation, side] :
         std::vector<std::array<int, 3>>{{2, 1, 12}, {2, 1, 11}, {1, 2, 9}}) {
      const gg::PoolOptions options{.stride = stride, .dilation = dilation};
      const std::vector x{make_random_tensor({9, 21, side, 10}, 4)};
      check_against_reference(
          x, [&](const Variables& in) { return gg::max_pool(in[0], options); },
          [&](const Variables& in) { return gg::max(stack_windows(in[0], stride, dilation), 0); });
      check_against_reference(
          x, [&](const Variables& in) { return gg::average_pool(in[0], options); },
          [&](const Variables& in) { return gg::mean(stack_windows(in[0], stride, dilation), 0); });
    }
  });
}

TEST_CASE("attention matches its decomposition") {
  for_each_instruction_set([] {
    for (const auto& [queries, keys, causal] : std::vector<std::array<int, 3>>{
             {64, 64, 1}, {37, 150, 0}, {211, 211, 1}, {50, 20, 1}, {1, 9, 0}}) {
      CAPTURE(queries, keys, causal);
      const auto attend = [&](const Variables& in) {
        const Variable mask =
            queries % 2 == 0
                ? Variable()
                : in[0].graph().constant(make_random_tensor({3, 1, queries, keys}, 5)) > -0.5;
        return gg::attention(in[0], in[1], in[2], {.mask = mask, .causal = causal != 0});
      };
      check_against_reference(
          {make_random_tensor({3, 4, queries, 19}, 1), make_random_tensor({3, 2, keys, 19}, 2),
           make_random_tensor({3, 2, keys, 7}, 3)},
          attend, [&](const Variables& in) {
            const gg::Node node = attend(in).producer().value();
            return node.function->decompose(node)[0];
          });
    }
  });
}

TEST_CASE("attention over padded keys matches its decomposition") {
  for_each_instruction_set([] {
    for (const bool causal : {false, true}) {
      const auto attend = [&](const Variables& in) {
        Numbers is_valid;
        for (const int length : {70, 41, 8, 0}) {
          for (int key = 0; key < 70; ++key) is_valid.push_back(key < length && key != 3 ? 1 : 0);
        }
        const Variable mask = in[0].graph().constant(f64(is_valid, gg::Shape{4, 1, 1, 70})) > 0;
        return gg::attention(in[0], in[1], in[2], {.mask = mask, .causal = causal});
      };
      check_against_reference(
          {make_random_tensor({4, 2, 70, 21}, 1), make_random_tensor({4, 2, 70, 21}, 2),
           make_random_tensor({4, 2, 70, 35}, 3)},
          attend, [&](const Variables& in) {
            const gg::Node node = attend(in).producer().value();
            return node.function->decompose(node)[0];
          });
    }
  });
}

TEST_CASE("an LSTM matches its unrolled steps") {
  for (const int batch : {3, 37}) {
    const std::vector inputs{make_random_tensor({7, batch, 20}, 1),
                             make_random_tensor({20, 4 * 40}, 2),
                             gg::eval(Graph().constant(make_random_tensor({40, 4 * 40}, 3)) / 8),
                             make_random_tensor({4 * 40}, 4)};
    check_against_reference(
        inputs, [](const Variables& in) { return gg::lstm(in[0], in[1], in[2], in[3]).outputs; },
        [&](const Variables& in) {
          Variable hidden = in[0].graph().constant(Tensor::zeros({batch, 40}, DType::f64));
          Variable cell = hidden;
          Variables outputs;
          for (int t = 0; t < 7; ++t) {
            const Variables gates = gg::split(
                gg::matmul(gg::select(in[0], 0, t), in[1]) + gg::matmul(hidden, in[2]) + in[3], 4,
                1);
            cell = gg::sigmoid(gates[1]) * cell + gg::sigmoid(gates[0]) * gg::tanh(gates[2]);
            hidden = outputs.emplace_back(gg::sigmoid(gates[3]) * gg::tanh(cell));
          }
          return gg::stack(outputs);
        });
  }
}

TEST_CASE("the norms' gradients match those of their formulas") {
  const std::vector inputs{make_random_tensor({11, 24, 13, 24}, 1), make_random_tensor({24}, 2),
                           make_random_tensor({24}, 3)};
  const auto normalize = [](const Variable& x, const gg::Axes& axes) {
    return (x - gg::mean(x, axes, {true})) / gg::sqrt(gg::variance(x, axes, {true}) + 1e-5);
  };
  check_against_reference(
      inputs, [](const Variables& in) { return gg::layer_norm(in[0], in[1], in[2]); },
      [&](const Variables& in) { return normalize(in[0], 3) * in[1] + in[2]; });
  check_against_reference(
      inputs,
      [](const Variables& in) {
        return gg::batch_norm(in[0], in[1], in[2], {.layout = gg::Layout::channels_last});
      },
      [&](const Variables& in) { return normalize(in[0], {0, 1, 2}) * in[1] + in[2]; });
  check_against_reference(
      inputs, [](const Variables& in) { return gg::batch_norm(in[0], in[1], in[2]); },
      [&](const Variables& in) {
        return normalize(in[0], {0, 2, 3}) * gg::expand_dims(in[1], {1, 2}) +
               gg::expand_dims(in[2], {1, 2});
      });
}
