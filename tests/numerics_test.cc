// Special functions over their whole range, and edge cases of the other ops.

#include <cmath>
#include <numbers>

#include "support.h"

namespace {

using gg::ErrorCode;

/// Both signs of every magnitude, with the special values.
Numbers make_full_range(DType dtype) {
  Numbers values{0, 1, -1, 2, -2, inf, -inf, not_a_number};
  for (int i = -1400; i <= 1400; ++i) {
    const double size =
        std::exp(std::abs(i) <= 700 ? i * 0.007 : i * (dtype == DType::f32 ? 0.06 : 0.5));
    values.insert(values.end(), {size, -size});
  }
  return f64(values).cast(dtype).to_vector<double>();
}

TEST_CASE("special functions match the C library over their whole range") {
  struct Case {
    const char* name;
    Variable (*actual)(const gg::Input&);
    long double (*exact)(long double);
    /// In units of the dtype's precision.
    double relative = 8;
    double absolute = 0;
  };
  constexpr long double root = std::numbers::sqrt2_v<long double>;
  const std::vector<Case> cases{
      {"asin", gg::asin, std::asin},
      {"acos", gg::acos, std::acos},
      {"atan", gg::atan, std::atan},
      {"sinh", gg::sinh, std::sinh},
      {"cosh", gg::cosh, std::cosh},
      {"asinh", gg::asinh, std::asinh},
      {"acosh", gg::acosh, std::acosh},
      {"atanh", gg::atanh, std::atanh},
      {"trunc", gg::trunc, std::trunc, 0},
      // Rounding x^2 costs up to x^2 / 2 units.
      {"erfc", gg::erfc, std::erfc, 400},
      {"log_normal_cdf", gg::log_normal_cdf,
       [](long double x) {
         return x < -100 ? -x * x / 2 -
                               std::log(-x * root * std::sqrt(std::numbers::pi_v<long double>)) +
                               std::log1p(-1 / (x * x) + 3 / std::pow(x, 4))
                : x < 0  ? std::log(std::erfc(-x / root) / 2)
                         : std::log1p(-std::erfc(x / root) / 2);
       },
       400},
      // Near its roots it is a difference of terms of about 13.
      {"lgamma", gg::lgamma, std::lgamma, 8, 64}};
  for_each_instruction_set([&] {
    for (const DType dtype : {DType::f32, DType::f64}) {
      const double unit = dtype == DType::f32 ? 0x1p-23 : 0x1p-52;
      const double tiny = dtype == DType::f32 ? std::numeric_limits<float>::min()
                                              : std::numeric_limits<double>::min();
      const Numbers inputs = make_full_range(dtype);
      for (const Case& each : cases) {
        INFO(each.name << " in " << to_string(dtype));
        Numbers expected;
        for (const double x : inputs) expected.push_back(static_cast<double>(each.exact(x)));
        FedGraph fed;
        fed.check(each.actual(fed.feed(f64(inputs).cast(dtype))), f64(expected).cast(dtype),
                  {.relative = each.relative * unit, .absolute = tiny + each.absolute * unit});
      }
      Numbers others = inputs;
      std::ranges::rotate(others, others.begin() + 1501);
      Numbers angles;
      Numbers remainders;
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        angles.push_back(std::atan2(inputs[i], others[i]));
        remainders.push_back(std::fmod(inputs[i], others[i]));
      }
      FedGraph fed;
      const Variables pair{fed.feed(f64(inputs).cast(dtype)), fed.feed(f64(others).cast(dtype))};
      fed.check(gg::atan2(pair[0], pair[1]), f64(angles), {.relative = 8 * unit, .absolute = tiny});
      fed.check(gg::fmod(pair[0], pair[1]), f64(remainders), {.relative = 0});
    }
  });
}

TEST_CASE("the gamma functions and the normal tail have their known values") {
  constexpr double pi = std::numbers::pi;
  constexpr double euler = std::numbers::egamma;
  constexpr Tolerance tight{.relative = 1e-13};
  FedGraph fed;
  fed.check(gg::digamma(fed.feed(f64({1, 0.5, 1e300, 0, -1, inf, not_a_number}))),
            f64({-euler, -euler - 2 * std::numbers::ln2, std::log(1e300), -inf, not_a_number, inf,
                 not_a_number}),
            tight);
  fed.check(gg::polygamma(fed.feed(f64({1, 0.5, -0.5, 1e200, 0, inf})), 1),
            f64({pi * pi / 6, pi * pi / 2, pi * pi / 2 + 4, 1e-200, inf, 0}), tight);
  fed.check(gg::polygamma(fed.feed(f64({1})), 3), f64({std::pow(pi, 4) / 15}), tight);
  const Variable tail = fed.feed(f32({-1e4, 0, 50}));
  fed.check(gg::gradients(gg::log_normal_cdf(tail), {tail})[0], f32({1e4, std::sqrt(2 / pi), 0}));
  fed.check(gg::atan2(fed.feed(f64({0, -0.0})), fed.feed(f64({-0.0, -0.0}))), f64({pi, -pi}));
}

TEST_CASE("a singular matrix is an error, and a badly scaled one is not") {
  FedGraph fed;
  const Variable singular = fed.feed(f64({1, 2, 3, 4, 5, 6, 7, 8, 9}, {{3, 3}}));
  const Variable right = fed.feed(f64({1, 2, 3}));
  for (const Variable& each : {gg::inverse(singular), gg::solve(singular, right),
                               gg::triangular_solve(singular - 1, right)})
    check_error(ErrorCode::invalid_argument, {"singular", "numerics_test.cc"},
                [&] { fed.eval(each); });
  check_error(ErrorCode::invalid_argument, {"not positive definite"},
              [&] { fed.eval(gg::cholesky(singular)); });
  check_error(ErrorCode::shape_mismatch, {"rows and the columns"},
              [&] { gg::inverse(fed.feed(make_random_tensor({2, 3}, 1))); });
  fed.check(gg::inverse(fed.feed(f64({1e-30, 0, 0, 1e30}, {{2, 2}}))),
            f64({1e30, 0, 0, 1e-30}, {{2, 2}}));
  for (const Tensor& matrix : {f64({1, 2, 2, 4}, {{2, 2}}), f64({0, 0, 3, 0}, {{2, 2}})}) {
    const Variable x = fed.feed(matrix);
    const Numbers m = matrix.to_vector<double>();
    fed.check(gg::gradients(gg::determinant(x), {x})[0], f64({m[3], -m[2], -m[1], m[0]}, {{2, 2}}),
              {.absolute = 1e-14});
  }
  fed.check(gg::least_squares(fed.feed(f64({1, 1, 1, 1}, {{2, 2}})), fed.feed(f64({1, 3}))),
            f64({1, 1}));
  const Variable matrix_with_nan = fed.feed(f64({1, not_a_number, 0, 1}, {{2, 2}}));
  for (const Variable& each : {gg::inverse(matrix_with_nan), gg::svd(matrix_with_nan).values,
                               gg::eigh(matrix_with_nan).values, gg::cholesky(matrix_with_nan),
                               gg::determinant(matrix_with_nan)})
    fed.check(gg::any(gg::is_nan(each)), Tensor::scalar(true));

  // Repeated eigenvalues have a gradient, though their vectors have none.
  const Variable unit = fed.feed(f64({1, 0, 0, 1}, {{2, 2}}));
  fed.check(gg::gradients(gg::eigh(unit).values, {unit})[0], f64({1, 0, 0, 1}, {{2, 2}}));
  const Variable tall = fed.feed(make_random_tensor({4, 2}, 2));
  for (const Variable& square :
       {gg::svd(tall, gg::Factors::full).u, gg::qr(tall, gg::Factors::full).q}) {
    fed.check(gg::matmul(gg::transpose(square), square),
              fed.eval(gg::eye({fed.graph, {4, 4}, DType::f64})), {.absolute = 1e-14});
    check_error(ErrorCode::not_differentiable, {"Factors::thin"},
                [&] { gg::gradients(square, {tall}); });
  }
}

TEST_CASE("sorting, scanning, scattering and shifting follow the rules in edge cases") {
  FedGraph fed;
  for (const DType dtype : {DType::f32, DType::f64}) {
    const Variable x = fed.feed(f64({0, not_a_number, -0.0, -inf, -not_a_number, 2}).cast(dtype));
    fed.check(gg::argsort(x), i64({3, 0, 2, 5, 1, 4}));
    fed.check(gg::top_k(x, 4).indices, i64({1, 4, 5, 0}));
    fed.check(gg::search_sorted(gg::sort(x), x), i64({1, 4, 1, 0, 4, 3}));
    fed.check(gg::segment_max(x, fed.feed(i64({0, 0, 0, 3, 1, 1}))),
              f64({not_a_number, not_a_number, -inf, -inf}));
    check_error(ErrorCode::out_of_range, {"top 7 of 6"}, [&] { gg::top_k(x, 7); });
    check_error(ErrorCode::out_of_range, {"index 6"},
                [&] { fed.eval(gg::take_along_axis(x, fed.feed(i64({6})))); });
    check_error(ErrorCode::out_of_range, {"index -1"},
                [&] { fed.eval(gg::segment_sum(x, fed.feed(i64({0, 0, 0, 0, 0, -1})))); });
  }
  const Variable grid = fed.feed(make_random_tensor({2, 3}, 1));
  check_error(ErrorCode::out_of_range, {"index 3"},
              [&] { fed.eval(gg::gather_nd(grid, fed.graph.constant(i64({0, 3})))); });
  const Variable factors = fed.feed(f64({3, 0, 5}));
  fed.check(gg::gradients(gg::cumprod(factors), {factors})[0], f64({1, 18, 0}));
  fed.check(gg::select(gg::cumsum(fed.feed(Tensor::full({4'000'000}, 0.1))), 0, -1),
            Tensor::scalar(4e6 * 0.1F));
  const Variable bytes = fed.feed(Tensor::from<std::int8_t>({-128, -128, 64, 1}));
  const Variable counts = fed.feed(Tensor::from<std::int8_t>({1, 8, 1, -1}));
  fed.check(gg::shift_right(bytes, counts), i64({-64, -1, 32, 0}));
  fed.check(gg::shift_left(bytes, counts), i64({0, 0, -128, 0}));
  fed.check(gg::rotate_left(bytes, counts), i64({1, -128, -128, -128}));
  fed.check(gg::manhattan_distance(fed.feed(Tensor::from<std::uint8_t>({3, 9})),
                                   fed.feed(Tensor::from<std::uint8_t>({5, 8}))),
            Tensor::scalar(3));
  check_error(ErrorCode::division_by_zero, {"fmod("}, [&] { fed.eval(gg::floor_mod(bytes, 0)); });
  for (const char* equation : {"ij->k", "i", "i.j", "ij,j", "ij->ii", "i1"})
    check_error(ErrorCode::invalid_argument, {"einsum", equation},
                [&] { gg::einsum(equation, {grid}); });
}

}  // namespace
