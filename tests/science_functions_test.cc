// Matrix functions, distribution functions and the gamma sampler, at the edges of their ranges.

#include <numbers>

#include "support.h"

namespace {

using gg::ErrorCode;
using In = const Variable&;

/// The upper tail for an integer `a`: the probability of fewer than `a` Poisson events.
double sum_poisson_terms(int a, double x) {
  double total = 0;
  for (int k = 0; k < a; ++k) total += std::exp(k * std::log(x) - x - std::lgamma(k + 1));
  return total;
}

/// The incomplete beta function for integers: the probability of at least `a` successes.
double sum_binomial_terms(int a, int b, double x) {
  const int n = a + b - 1;
  double total = 0;
  for (int k = a; k <= n; ++k)
    total += std::exp(std::lgamma(n + 1) - std::lgamma(k + 1) - std::lgamma(n - k + 1) +
                      k * std::log(x) + (n - k) * std::log1p(-x));
  return total;
}

}  // namespace

TEST_CASE("matrix_exp is accurate for large, decaying and non-normal matrices of one batch") {
  FedGraph fed;
  const double e = std::numbers::e;
  fed.check(gg::matrix_exp(fed.feed(
                f64({0, -100, 100, 0, -50, 0, 0, -51, 1, 1e8, 0, -1, 0, 3, 0, 0}, {{4, 2, 2}}))),
            f64({std::cos(100), -std::sin(100), std::sin(100), std::cos(100), std::exp(-50), 0, 0,
                 std::exp(-51), e, 1e8 * std::sinh(1), 0, 1 / e, 1, 3, 0, 1},
                {{4, 2, 2}}),
            {.relative = 1e-13});
  check_error(ErrorCode::shape_mismatch, {"square"},
              [&] { gg::matrix_exp(fed.feed(f64({1, 2}, {{1, 2}}))); });
}

TEST_CASE("an error in a batch of matrices names the matrix, and solve names the given shapes") {
  // Large enough to be split into tiles.
  Tensor matrices = stack_copies(stack_copies(f64({2, 1, 1, 2}, {{2, 2}}), 3), 20'000);
  std::ranges::fill(matrices.mutable_values<double>().subspan((17'001 * 3 + 2) * 4, 4), 0);
  FedGraph fed;
  const Variable a = 2 * fed.feed(matrices);
  check_error(ErrorCode::invalid_argument, {"positive definite", "index [17001, 2]"},
              [&] { fed.eval(gg::sum(gg::cholesky(a))); });
  check_error(ErrorCode::invalid_argument, {"singular", "index [17001, 2]"},
              [&] { fed.eval(gg::inverse(a) + a); });

  const Variable three = fed.feed(Tensor::ones({3, 2, 2}));
  check_error(ErrorCode::shape_mismatch, {"f32[3, 2])", "2 rows, not 3", "expand_dims"},
              [&] { gg::solve(three, fed.feed(Tensor::ones({3, 2}))); });
  check_error(ErrorCode::shape_mismatch, {"f32[4, 2, 1])", "[3] and [4]"},
              [&] { gg::solve(three, fed.feed(Tensor::ones({4, 2, 1}))); });
}

TEST_CASE("a range between bounds that differ by a constant has a known length, also in a scan") {
  FedGraph fed;
  const Variable x = fed.feed(f64({1, 2, 4, 8, 16}));
  const auto step = [&](const Variables&, const Variables& index) {
    In i = index[0];
    return gg::ScanResult{{},
                          {gg::gather(x, gg::arange(i, i + 2)),
                           gg::gather(x, gg::arange(2 * (i + 1), 2 * i - 1, -2))}};
  };
  const Variables windows = gg::scan(step, {}, {fed.feed(i64({0, 1}))}).outputs;
  fed.check(windows[0], f64({1, 2, 2, 4}, {{2, 2}}));
  fed.check(windows[1], f64({4, 1, 16, 4}, {{2, 2}}));
}

TEST_CASE("normal_quantile inverts the distribution function from the median to the far tail") {
  const Numbers quantiles{-37, -20, -5, -1, -0.67, -0.1, 0.5, 2};
  Numbers probabilities;
  for (const double x : quantiles) probabilities.push_back(std::erfc(-x / std::numbers::sqrt2) / 2);
  FedGraph fed;
  fed.check(gg::normal_quantile(fed.feed(f64(probabilities))), f64(quantiles), {.relative = 1e-14});
  fed.check(
      gg::normal_quantile(fed.feed(f64({0, 1, 0.5, 0.5 + 0x1p-50, -0.1, 1.1}))),
      f64({-inf, inf, 0, 0x1p-50 * std::sqrt(2 * std::numbers::pi), not_a_number, not_a_number}),
      {.relative = 1e-14});
}

TEST_CASE("the incomplete gamma and beta functions match their closed forms") {
  FedGraph fed;
  const Variable x = fed.feed(f64({0, 1e-9, 0.7, 2.6, 200, inf, -1}));
  fed.check(gg::incomplete_gamma(0.5, x), fed.eval(gg::erf(gg::sqrt(x))), {.relative = 1e-13});
  fed.check(gg::upper_incomplete_gamma(0.5, x), fed.eval(gg::erfc(gg::sqrt(x))),
            {.relative = 1e-13});
  const Variable y = fed.feed(f64({0, 1e-9, 0.3, 0.8, 1, 2}));
  fed.check(gg::incomplete_beta(0.5, 0.5, y),
            fed.eval(gg::asin(gg::sqrt(y)) * (2 / std::numbers::pi)), {.relative = 1e-13});
  for (const int a : {3, 5000}) {
    const Numbers points{0.7 * a, 0.99 * a, a + 1.9, a + 2.1, 1.2 * a};
    Numbers upper_tails;
    Numbers fractions;
    Numbers lower_tails;
    for (const double point : points) {
      upper_tails.push_back(sum_poisson_terms(a, point));
      lower_tails.push_back(sum_binomial_terms(a, 2 * a, fractions.emplace_back(point / (3 * a))));
    }
    fed.check(gg::upper_incomplete_gamma(a, fed.feed(f64(points))), f64(upper_tails),
              {.relative = 1e-10});
    fed.check(gg::incomplete_beta(a, 2 * a, fed.feed(f64(fractions))), f64(lower_tails),
              {.relative = 1e-10});
  }
  check_error(ErrorCode::not_finite, {"exceeds the limit"},
              [&] { fed.eval(gg::incomplete_gamma(1e9, x)); });
}

TEST_CASE("the incomplete gamma and beta functions have gradients, also at integer parameters") {
  FedGraph fed;
  const Variable a = fed.feed(f64({1, 2, 0.4, 7}));
  const Variable b = fed.feed(f64({2, 1, 3.5, 0.6}));
  const Variable x = fed.feed(f64({0.9, 0.2, 0.6, 0.8}));
  for (const Variable& y : {gg::incomplete_gamma(a, 6 * x), gg::incomplete_beta(a, b, x)}) {
    const gg::GradientCheck check = gg::check_gradients(gg::sum(y), {a, b, x}, fed.feeds);
    INFO(check);
    CHECK(check.passed);
  }
  const Variable zeros = fed.feed(f64({0, 0, 0, 0}));
  fed.check(gg::gradients(gg::incomplete_gamma(a, zeros), {zeros})[0], f64({1, 0, inf, 0}));
}

TEST_CASE("interp takes repeated knots and one knot, and rejects unsorted ones") {
  FedGraph fed;
  const Variable x = fed.feed(f64({-inf, 0, 0.5, 1, 2, 3, inf}));
  const Variable values = fed.feed(f64({1, 2, 4, 8}));
  fed.check(gg::interp(x, fed.feed(f64({0, 1, 1, 3})), values), f64({1, 1, 1.5, 4, 6, 8, 8}));
  fed.check(gg::interp(x, fed.feed(f64({1})), fed.feed(f64({5}))), f64(Numbers(7, 5)));
  check_error(ErrorCode::not_finite, {"ascending"},
              [&] { fed.eval(gg::interp(x, fed.feed(f64({0, 2, 1, 3})), values)); });
}

TEST_CASE("random_gamma has its distribution, and unbiased gradients") {
  constexpr std::int64_t count = 4000;
  FedGraph fed;
  const Variable a = fed.feed(f64({0.3, 1, 6}));
  const Variable draws = gg::random_gamma({fed.graph, {count, 3}, DType::f64}, a, 2);
  // The Kolmogorov-Smirnov distance exceeds 2 / sqrt(count) with probability 0.0007.
  const Variable ranks = gg::linspace(fed.feed(Tensor::scalar(0.0)), 1, count);
  const Variable distance = gg::max(gg::abs(
      gg::incomplete_gamma(a, 2 * gg::sort(draws, {.axis = 0})) - gg::expand_dims(ranks, 1)));
  CHECK(fed.eval(distance).item<double>() < 2 / std::sqrt(count));
  // The mean is a / 2.
  check_close(fed.eval(gg::gradients(gg::mean(draws, 0), {a})[0]), f64({0.5, 0.5, 0.5}),
              {.relative = 0.1});
  fed.check(gg::random_gamma(a, -a), f64(Numbers(3, not_a_number)));
}
