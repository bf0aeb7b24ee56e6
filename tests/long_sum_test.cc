// Every op that sums stays accurate over many equal terms, where rounding errors do not cancel.

#include "support.h"

namespace {

constexpr double tenth = 0.1F;
constexpr Tolerance tolerance{.relative = 1e-5};

/// Each element must be `term_count` tenths, on one thread and on several.
void check_sum(const FedGraph& fed, const Variable& sum, double term_count,
               Tolerance allowed = tolerance) {
  INFO("line " << sum.producer().value_or(gg::Node()).location.line());
  for (const int threads : {1, 2}) {
    const Tensor actual = gg::Executor(fed.graph, {.threads = threads}).run({sum}, fed.feeds)[0];
    check_close(actual, Tensor::full(actual.shape(), tenth * term_count, DType::f64), allowed);
  }
}

}  // namespace

TEST_CASE("segment and scatter sums are accurate") {
  for (const std::int64_t count : {1'000, 1'000'000, 40'000'000}) {
    FedGraph fed;
    const Variable x = fed.feed(Tensor::full({count}, 0.1));
    const Variable ids = fed.feed(Tensor::zeros({count}, DType::i64));
    check_sum(fed, gg::segment_mean(x, ids, 1), 1);
    if (count > 1'000'000) continue;
    check_sum(fed, gg::scatter_add_along_axis(fed.feed(f32({0})), ids, x), count);
    check_sum(fed, gg::select(gg::cumsum(x), 0, -1), count);
  }
}

TEST_CASE("a scatter with frequent and rare indices is accurate for any table size") {
  constexpr std::int64_t count = 60'000;
  for (const auto [rows, width] : {std::pair(7, 3), {7, 70}, {200'000, 1}, {5'000, 70}}) {
    CAPTURE(rows, width);
    gg::Integers indices(count);
    Numbers expected(2 * rows * width, 1);
    for (std::int64_t i = 0; i < count; ++i) {
      indices[i] = i % 3 == 0 ? i * 7919 % rows : i % 3;
      for (std::int64_t k = 0; k < 2 * width; ++k)
        expected[(k / width * rows + indices[i]) * width + k % width] -= 2 * tenth;
    }
    FedGraph fed;
    const Variable table = fed.feed(Tensor::ones({2, rows, width}));
    const Variable updates = fed.feed(Tensor::full({2, count, width}, 0.1));
    fed.check(table - 2 * gg::scatter_add(gg::zeros_like(table), fed.feed(Tensor::from(indices)),
                                          updates, 1),
              f64(expected, {{2, rows, width}}), {.relative = 1e-5, .absolute = 1e-6});
  }
}

TEST_CASE("pooling over large windows is accurate") {
  FedGraph fed;
  check_sum(fed,
            gg::average_pool(fed.feed(Tensor::full({1, 1, 2048, 2048}, 0.1)), {.window = 2048}), 1);

  // The middle element lies in every window, and is its maximum.
  constexpr std::int64_t window = 5'000;
  Tensor peak = Tensor::zeros({1, 1, 2 * window - 1});
  peak.mutable_values<float>()[window - 1] = 1;
  const Variable x = fed.feed(peak);
  const Variable upstream = fed.feed(Tensor::full({1, 1, window}, 0.1));
  const auto get_middle_gradient = [&](const Variable& y) {
    return gg::select(gg::gradients(y, {x}, upstream)[0], 2, window - 1);
  };
  check_sum(fed, get_middle_gradient(gg::average_pool(x, {.window = window, .stride = 1})), 1);
  check_sum(fed, get_middle_gradient(gg::max_pool(x, {.window = window, .stride = 1})), window);
}

TEST_CASE("matrix products over a long axis are accurate") {
  for (const auto [size, depth] :
       {std::pair(1, 8'000'000), {2, 8'000'000}, {16, 1'000'000}, {64, 50'000}}) {
    CAPTURE(size, depth);
    FedGraph fed;
    const Variable ones = fed.feed(Tensor::ones({depth, size}));
    check_sum(fed, gg::matmul(fed.feed(Tensor::full({size, depth}, 0.1)), ones) + 1 - 1, depth,
              {.relative = 1e-4});
    check_sum(fed, gg::matmul(gg::transpose(fed.feed(Tensor::full({depth, size}, 0.1))), ones),
              depth, {.relative = 1e-4});
  }
}

TEST_CASE("convolutions with many terms are accurate") {
  for (const gg::Shape& shape : {gg::Shape{1, 1, 2048, 2048}, gg::Shape{1, 8, 512, 512},
                                 gg::Shape{4096, 2, 16, 16}, gg::Shape{1, 2, 2'000'000}}) {
    CAPTURE(shape);
    FedGraph fed;
    const Variable x = fed.feed(Tensor::full(shape, 0.1));
    gg::Integers weight_sizes(shape.rank(), 3);
    weight_sizes[0] = weight_sizes[1] = shape[1].size();
    const Variable w = fed.feed(Tensor::ones(weight_sizes));
    const Variable y = gg::conv(x, w);
    check_sum(fed, gg::gradients(y, {w})[0],
              static_cast<double>(gg::select(y, 1, 0).shape().element_count()), {.relative = 1e-4});
  }
  FedGraph fed;
  check_sum(fed,
            gg::conv(fed.feed(Tensor::full({1, 1, 1024, 1024}, 0.1)),
                     fed.feed(Tensor::ones({1, 1, 1024, 1024}))),
            1024 * 1024, {.relative = 1e-4});
  check_sum(fed,
            gg::conv(fed.feed(Tensor::full({1, 64, 32, 32}, 0.1)),
                     fed.feed(Tensor::ones({16, 64, 32, 32}))),
            64 * 1024, {.relative = 1e-4});
}

TEST_CASE("attention over many keys is accurate") {
  FedGraph fed;
  const Variable values = fed.feed(Tensor::full({1, 1, 1'000'000, 2}, 0.1));
  Tensor keys = Tensor::zeros({1, 1, 1'000'000, 2});
  keys.mutable_values<float>()[0] = 1;  // So that the other keys' exponentials are not exactly 1.
  check_sum(fed, gg::attention(fed.feed(Tensor::ones({1, 1, 1, 2})), fed.feed(keys), values), 1,
            {.relative = 1e-4});
}
