// Norms near the ends of the floating-point range, activations at infinity, and gradients of
// decompositions at repeated values.

#include <numbers>

#include "support.h"

namespace {

Variable differentiate(const Variable& y, const Variable& x) { return gg::gradients(y, {x})[0]; }

/// Passes if the gradient is as expected or has an element that is not finite.
void check_exact_or_not_finite(const FedGraph& fed, const Variable& gradient,
                               const Tensor& expected) {
  if (fed.eval(gg::all(gg::is_finite(gradient))).item<bool>())
    fed.check(gradient, expected, {.absolute = 1e-5});
  SUCCEED();
}

}  // namespace

TEST_CASE("norms and their gradients neither overflow nor underflow") {
  const std::vector<std::pair<DType, double>> cases{
      {DType::f32, 1e19},  {DType::f32, 1e37},   {DType::f32, 1e-17},
      {DType::f32, 1e-25}, {DType::f32, 1e-36},  {DType::f64, 1e160},
      {DType::f64, 1e300}, {DType::f64, 1e-170}, {DType::f64, 1e-300}};
  for (const auto& [dtype, unit] : cases) {
    CAPTURE(dtype, unit);
    FedGraph fed;
    // The second row is ordinary, and must not be scaled with the first.
    const Variable x = fed.feed(f64({3 * unit, 4 * unit, 3, 4}, {{2, 2}}).cast(dtype));
    const auto repeat_row = [](const Numbers& row) { return stack_copies(f64(row), 2); };
    constexpr Tolerance tolerance{.relative = 1e-5};
    fed.check(gg::norm(x, 1), f64({5 * unit, 5}));
    fed.check(differentiate(gg::norm(x, 1), x), repeat_row({0.6, 0.8}));
    fed.check(gg::euclidean_distance(x, -x, 1, {.keep_dims = true}),
              f64({10 * unit, 10}, {{2, 1}}));
    fed.check(gg::standard_deviation(x, 1), f64({0.5 * unit, 0.5}), tolerance);
    fed.check(differentiate(gg::standard_deviation(x, 1), x), repeat_row({-0.5, 0.5}), tolerance);
    fed.check(gg::standardize(x, 1), repeat_row({-1, 1}), tolerance);
    fed.check(gg::cosine_similarity(x, gg::flip(x, {1}), 1), f64({0.96, 0.96}));
    fed.check(differentiate(gg::atan2(gg::select(x, 1, 0), gg::select(x, 1, 1)), x),
              f64({0.16 / unit, -0.12 / unit, 0.16, -0.12}, {{2, 2}}));
  }
  FedGraph fed;
  fed.check(gg::variance(fed.feed(f32({-1.5e19, 1.5e19, -1.5e19, 1.5e19}))),
            Tensor::scalar(2.25e38));
  fed.check(gg::norm(fed.feed(f32({inf, 1, not_a_number, 1, 0, 0}, {{3, 2}})), 1),
            f64({inf, not_a_number, 0}));
}

TEST_CASE("activations and their gradients have their limits at infinity") {
  for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {
    FedGraph fed;
    const Variable x = fed.feed(f64({-inf, inf, not_a_number}).cast(dtype));
    for (const auto activation : {gg::silu, gg::mish, gg::gelu, gg::gelu_tanh, gg::gelu_sigmoid}) {
      fed.check(activation(x), f64({0, inf, not_a_number}));
      fed.check(differentiate(activation(x), x), f64({0, 1, not_a_number}));
    }
    fed.check(gg::softsign(x), f64({-1, 1, not_a_number}));
    fed.check(differentiate(gg::softsign(x), x), f64({0, 0, not_a_number}));
  }
}

TEST_CASE("a gradient through repeated eigenvalues or singular values is exact or not finite") {
  for (const DType dtype : {DType::f32, DType::f64}) {
    for (const Numbers& matrix :
         {Numbers{2, 1, 1, 1, 2, 1, 1, 1, 2}, Numbers{3, 0, 0, 0, 3, 0, 0, 0, 1},
          Numbers{1, 2, 3, 2, 4, 6, 3, 6, 9}}) {
      CAPTURE(dtype, matrix);
      FedGraph fed;
      const Variable a = fed.feed(f64(matrix, {{3, 3}}).cast(dtype));
      const auto differentiate_element = [&](const Variable& left, const Variable& values,
                                             const Variable& right) {
        return differentiate(gg::subscript(gg::matmul(left * values, gg::transpose(right)), {0, 1}),
                             a);
      };
      const auto [values, vectors] = gg::eigh(a);
      check_exact_or_not_finite(fed, differentiate_element(vectors, values, vectors),
                                f64({0, 0.5, 0, 0.5, 0, 0, 0, 0, 0}, {{3, 3}}));
      const gg::Svd factors = gg::svd(a);
      check_exact_or_not_finite(fed, differentiate_element(factors.u, factors.values, factors.v),
                                f64({0, 1, 0, 0, 0, 0, 0, 0, 0}, {{3, 3}}));
    }
  }
}

TEST_CASE("a distinct eigenvector or singular vector has its gradient") {
  FedGraph fed;
  // The values are 1, 1 and 4, and the last vector is v = [1, 1, 1] / sqrt(3). The gradient of v[0]
  // is the symmetric part of (e0 - v[0] v) v' / 3.
  const Variable a = fed.feed(f64({2, 1, 1, 1, 2, 1, 1, 1, 2}, {{3, 3}}));
  fed.check(differentiate(gg::subscript(gg::eigh(a).vectors, {0, 2}), a) * 18 * std::numbers::sqrt3,
            f64({4, 1, 1, 1, -2, -2, 1, -2, -2}, {{3, 3}}));

  // The null vector v of a singular square matrix changes by -pinv(a) da v.
  const Variable singular = fed.feed(f64({1, 2, 3, 4, 5, 6, 7, 8, 9}, {{3, 3}}));
  const Variable null_vector = gg::select(gg::svd(singular).v, 1, 2);
  fed.check(
      differentiate(gg::select(null_vector, 0, 0), singular),
      fed.eval(-gg::expand_dims(gg::select(gg::pseudo_inverse(singular), 0, 0), 1) * null_vector),
      {.absolute = 1e-12});
}
