// A convolution's error must be relative to each result's own terms, on every kernel. Winograd's
// algorithm alone does not give that. The reference is the direct sum in f64.

#include "support.h"

namespace {

struct Operands {
  Tensor image;
  Tensor weights;
  Tensor upstream;
};

/// The convolution, and its gradients for the image and the weights.
std::vector<Tensor> convolve(const Operands& operands, DType dtype, std::int64_t padding,
                             int threads = 1) {
  FedGraph fed;
  const Variable x = fed.feed(operands.image.cast(dtype));
  const Variable w = fed.feed(operands.weights.cast(dtype));
  const Variable y = gg::conv(x, w, {.padding = padding});
  Variables fetches = gg::gradients(y, {x, w}, fed.feed(operands.upstream.cast(dtype)));
  fetches.push_back(y);
  const gg::Executor executor(fed.graph, {.threads = threads, .check_memory = dtype == DType::f32});
  if (dtype == DType::f32 && threads == 1)
    CHECK(executor.plan(fetches, fed.feeds).text.find("Winograd") != std::string::npos);
  return executor.run(fetches, fed.feeds);
}

/// Applies `function(value, flat index)` to random values with magnitudes from 0.1 to 1. A term
/// with a factor that is tiny by chance is accurate only relative to the terms beside it.
Tensor make_tensor(const gg::Shape& shape, std::uint64_t seed,
                   const std::function<double(double, std::int64_t)>& function) {
  Tensor tensor = make_random_tensor(shape, seed);
  std::int64_t index = 0;
  for (double& value : tensor.mutable_values<double>())
    value = static_cast<float>(function(0.9 * value + std::copysign(0.1, value), index++));
  return tensor;
}

Tensor take_abs(const Tensor& tensor) { return gg::eval(gg::abs(Graph().constant(tensor))); }

/// Each result must be within 1e-4 of the sum of its terms' magnitudes. So it is exactly 0 if all
/// terms are, and no value outside its window affects it.
void check_componentwise_error(const Operands& operands, std::int64_t padding) {
  const std::vector<Tensor> expected = convolve(operands, DType::f64, padding);
  const std::vector<Tensor> scales =
      convolve({take_abs(operands.image), take_abs(operands.weights), take_abs(operands.upstream)},
               DType::f64, padding);
  for_each_instruction_set([&] {
    for (const int threads : {1, 2}) {
      const std::vector<Tensor> actual = convolve(operands, DType::f32, padding, threads);
      for (std::size_t result = 0; result < actual.size(); ++result) {
        const std::span values = actual[result].values<float>();
        const std::span exact = expected[result].values<double>();
        const std::span scale = scales[result].values<double>();
        int violation_count = 0;
        for (std::size_t i = 0; i < values.size(); ++i)
          violation_count += std::abs(values[i] - exact[i]) <= 1e-4 * scale[i] ? 0 : 1;
        CAPTURE(threads, result);
        CHECK(violation_count == 0);
      }
    }
  });
}

}  // namespace

TEST_CASE("a convolution with ones selects exactly the pixels whose window holds a 1") {
  FedGraph fed;
  const Variable mask = fed.feed(make_tensor({4, 16, 32, 32}, 1, [](double value, std::int64_t i) {
                                   return i / 1024 % 16 == 0 && value > 0.9 ? 1 : 0;
                                 }).cast(DType::f32));
  const Variable counts = gg::conv(mask, fed.feed(Tensor::ones({16, 16, 3, 3})), {.padding = 1});
  const Variable dilated =
      gg::max_pool(gg::max(mask, 1, {.keep_dims = true}), {.window = 3, .stride = 1, .padding = 1});
  fed.check(counts > 0, fed.eval(gg::broadcast_like(dilated, counts)));
  fed.check(counts, fed.eval(gg::round(counts)), {.relative = 0});
}

TEST_CASE("a convolution of non-negative operands and its gradients are non-negative") {
  const auto sparse = [](double value, std::int64_t) {
    return value > 0.98 ? std::pow(value, 500) : 0;
  };
  const auto positive = [](double value, std::int64_t) { return std::pow(value, 8); };
  const Operands operands{make_tensor({2, 16, 32, 32}, 1, sparse),
                          make_tensor({16, 16, 3, 3}, 2, positive),
                          make_tensor({2, 16, 32, 32}, 3, sparse)};
  for (const Tensor& result : convolve(operands, DType::f32, 1))
    CHECK(std::ranges::min(result.values<float>()) >= 0);
}

TEST_CASE("convolution and its gradients are accurate on sparse data and beside outliers") {
  using Generator = std::function<double(double, std::int64_t)>;
  constexpr std::int64_t size = 18;
  const Generator dense = [](double value, std::int64_t) { return value; };
  const Generator positive = [](double value, std::int64_t) { return std::abs(value); };
  const Generator half_zero = [](double value, std::int64_t) { return std::max(value, 0.0); };
  const Generator sparse = [](double value, std::int64_t) { return value > 0.99 ? value : 0; };
  const Generator signs = [](double value, std::int64_t) { return value > 0 ? 1 : -1; };
  const Generator sparse_pixels = [](double value, std::int64_t i) {
    return i % (size * size) % 37 == 5 ? value : 0;
  };
  const Generator outlier = [](double value, std::int64_t i) {
    return i == 5 * size + 6 ? 1e6 : value;
  };
  const Generator corner_outlier = [](double value, std::int64_t i) {
    return i == 0 ? 1e9 : value;
  };
  const Generator dark_half = [](double value, std::int64_t i) {
    return i % size < 7 ? value : 1e-5 * value;
  };
  const std::vector<std::array<Generator, 3>> cases{
      {dense, dense, dense},          {sparse, positive, sparse},
      {sparse, dense, sparse},        {sparse, half_zero, sparse},
      {sparse, signs, sparse},        {sparse_pixels, dense, sparse_pixels},
      {outlier, dense, half_zero},    {half_zero, dense, outlier},
      {corner_outlier, dense, dense}, {dense, dense, corner_outlier},
      {dark_half, dense, dark_half},  {dark_half, positive, half_zero}};
  for (std::size_t index = 0; index < cases.size(); ++index) {
    for (const auto [padding, filters] : {std::pair(1, 16), {0, 11}, {2, 35}}) {
      CAPTURE(index, padding);
      const std::int64_t output_size = size + 2 * padding - 2;
      const auto& [image, weights, upstream] = cases[index];
      check_componentwise_error({make_tensor({2, 16 + padding % 2, size, size}, 1, image),
                                 make_tensor({filters, 16 + padding % 2, 3, 3}, 2, weights),
                                 make_tensor({2, filters, output_size, output_size}, 3, upstream)},
                                padding);
    }
  }
}
