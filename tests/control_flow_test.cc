// Branches, while loops, and shapes that depend on values.

#include <cmath>

#include "support.h"

namespace {

using gg::ErrorCode;
constexpr Tolerance tight{.relative = 1e-11};

Tensor make_f64_scalar(double value) { return Tensor::scalar(value); }
Tensor make_i64_scalar(std::int64_t value) { return Tensor::scalar(value); }

/// x to the power of `count`, by as many multiplications.
Variable build_power_loop(const Variable& x, const Variable& count) {
  return gg::while_loop(
      [](const Variables& carries) { return carries[1] > 0; },
      [&](const Variables& carries) { return Variables{carries[0] * x, carries[1] - 1}; },
      {gg::ones_like(x), count})[0];
}

TEST_CASE("only the branch taken runs") {
  Graph graph;
  Variable divisor = graph.placeholder("divisor", DType::i64, {});
  const Variable quotient =
      gg::cond(divisor == 0, [&] { return divisor - 1; }, [&] { return 12 / divisor; });
  check_value(quotient, make_i64_scalar(-1), {{divisor, make_i64_scalar(0)}});
  check_value(quotient, make_i64_scalar(3), {{divisor, make_i64_scalar(4)}});
  const Variable skipped_loop =
      gg::while_loop([](const Variables& carries) { return carries[0] != 0; },
                     [&](const Variables&) { return Variables{0 / divisor}; }, {divisor})[0];
  check_value(skipped_loop, make_i64_scalar(0), {{divisor, make_i64_scalar(0)}});

  const Variable failing =
      gg::cond(divisor == 0, [&] { return 12 / divisor; }, [&] { return divisor; });
  check_error(ErrorCode::division_by_zero, {"divide(", "control_flow_test.cc"},
              [&] { gg::eval(failing, {{divisor, make_i64_scalar(0)}}); });
}

TEST_CASE("a branch that is not taken cannot put NaN in a gradient") {
  FedGraph fed;
  const Variable x = fed.feed(f64({0, 0, 0, 0}, {{2, 2}}));
  const Variable y =
      gg::cond(gg::determinant(x) != 0, [&] { return gg::inverse(x); }, [&] { return 3 * x; });
  fed.check(gg::gradients(y, {x})[0], f64({3, 3, 3, 3}, {{2, 2}}));
}

TEST_CASE("one plan differentiates a while loop of any length, to third order") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f64, {});
  const Variable count = graph.placeholder("count", DType::i64, {});
  Variables orders{build_power_loop(x, count)};
  for (int i = 0; i < 3; ++i) orders.push_back(gg::gradients(orders.back(), {x})[0]);
  const gg::Executor executor(graph);
  for (const std::int64_t n : {0, 1, 2, 5, 31, 32, 33, 600, 100'000}) {
    CAPTURE(n);
    const double base = 1 + 0.5 / static_cast<double>(n + 1);
    const std::size_t order_count = n <= 33 ? 4 : n <= 600 ? 3 : 2;
    const std::vector<Tensor> values =
        executor.run(std::span(orders).first(order_count),
                     {{x, make_f64_scalar(base)}, {count, make_i64_scalar(n)}});
    double factor = 1;
    for (std::size_t order = 0; order < order_count; ++order) {
      const double exponent = static_cast<double>(n) - static_cast<double>(order);
      check_close(values[order], make_f64_scalar(factor * std::pow(base, exponent)),
                  {.relative = 1e-10});
      factor *= exponent;
    }
  }
}

TEST_CASE("forward mode goes through a while loop") {
  FedGraph fed;
  const Variable x = fed.feed(f64({2, 3}));
  const Variable direction = fed.feed(f64({1, -2}));
  fed.check(gg::jvp(build_power_loop(x, fed.feed(make_i64_scalar(3))), {x}, {direction}),
            f64({12, -54}), tight);
}

TEST_CASE("loops and branches nest, and survive saving with their gradients") {
  Graph graph;
  const Variable x = graph.parameter("x", make_f64_scalar(1.5));
  const Variable counts = graph.placeholder("counts", DType::i64, {"steps"});
  // The sum of x^n over the counts, with -x for a negative one.
  const auto step = [&](const Variables& total, const Variables& count) {
    return gg::ScanResult{{total[0] + gg::cond(
                                          count[0] < 0, [&] { return -x; },
                                          [&] { return build_power_loop(x, count[0]); })}};
  };
  const Variable y = gg::scan(step, {gg::zeros_like(x)}, {counts}).carries[0];
  const Variable slope = gg::gradients(y, {x})[0].named("slope");
  gg::gradients(slope, {x})[0].named("curvature");
  // x^6 as (x^2)^3, and the same with a scan inside a while loop.
  const Variable two = graph.constant(make_i64_scalar(2));
  const auto nested = [&](const std::function<Variable()>& square) {
    return gg::while_loop(
        [](const Variables& carries) { return carries[0] < 10; },
        [&](const Variables& carries) { return Variables{carries[0] * square()}; },
        {gg::ones_like(x)})[0];
  };
  const auto times_x = [&](const Variables& carries, const Variables&) {
    return gg::ScanResult{{carries[0] * x}};
  };
  gg::gradients(nested([&] { return build_power_loop(x, two); }), {x})[0].named("twice");
  gg::gradients(nested([&] { return gg::scan(times_x, {x}, {}, {.length = 1}).carries[0]; }),
                {x})[0]
      .named("scanned");

  for (const Graph& variant :
       {graph, save_and_load(graph), save_and_load(graph, gg::FileFormat::text)}) {
    const gg::Feeds feeds{{variant["counts"], i64({3, -1, 0, 4})}};
    check_value(variant["slope"], make_f64_scalar(3 * 2.25 - 1 + 4 * 3.375), feeds, tight);
    check_value(variant["curvature"], make_f64_scalar(6 * 1.5 + 12 * 2.25), feeds, tight);
    for (const char* name : {"twice", "scanned"})
      check_value(variant[name], make_f64_scalar(6 * std::pow(1.5, 5)), {}, tight);
  }
}

TEST_CASE("a while loop over large matrices matches the same steps as a scan") {
  FedGraph fed;
  const Variable start = fed.feed(make_random_tensor({300, 96}, 1));
  const Variable weights = fed.feed(make_random_tensor({96, 96}, 2)) * 0.1;
  const auto next = [&](const Variable& state) {
    return gg::tanh(gg::matmul(state, weights)) + 0.5 * state;
  };
  const Variable looped = gg::while_loop(
      [](const Variables& carries) { return carries[1] < 40; },
      [&](const Variables& carries) { return Variables{next(carries[0]), carries[1] + 1}; },
      {start, fed.feed(make_i64_scalar(0))})[0];
  const Variable scanned =
      gg::scan([&](const Variables& carries,
                   const Variables&) { return gg::ScanResult{{next(carries[0])}}; },
               {start}, {}, {.length = 40})
          .carries[0];
  const Variables expected = gg::gradients(gg::sin(scanned), {start, weights});
  const Variables actual = gg::gradients(gg::sin(looped), {start, weights});
  for (const std::size_t i : {0, 1})
    fed.check(actual[i], fed.eval(expected[i]), {.relative = 0, .fraction_of_max = 1e-11});
}

TEST_CASE("control flow errors name their cause") {
  Graph graph;
  Variable x = graph.parameter("x", f32({1, 2}));
  Variable true_condition = gg::sum(x) > 0;
  const auto return_x = [&] { return x; };
  check_error(ErrorCode::shape_mismatch, {"bool scalar", "bool[2]"},
              [&] { gg::cond(x > 0, return_x, return_x); });
  check_error(ErrorCode::shape_mismatch, {"second branch", "f32[2]", "f32[]"},
              [&] { gg::cond(true_condition, return_x, [&] { return gg::sum(x); }); });
  check_error(ErrorCode::invalid_argument, {"branch"},
              [&] { gg::cond(true_condition, return_x, [&] { return gg::assign(x, x + 1); }); });
  check_error(ErrorCode::shape_mismatch, {"carry 0", "f32[4]"}, [&] {
    gg::while_loop(
        [&](const Variables&) { return true_condition; },
        [](const Variables& carries) { return Variables{gg::concat({carries[0], carries[0]})}; },
        {x});
  });
  check_value(x + 1, f32({2, 3}));
}

TEST_CASE("a shape may depend on fed values and on parameters") {
  Graph graph;
  const Variable x = graph.placeholder("x", DType::f32, {4});
  const Variable threshold = graph.parameter("threshold", Tensor::scalar(0.0F));
  const Variable kept = gg::compress(x, x > threshold);
  const Variable twice_kept = gg::compress(kept, kept < 3);
  const gg::Executor executor(graph);
  const auto check = [&](const Numbers& fed, const Numbers& expected) {
    check_close(executor.run({twice_kept}, {{x, f32(fed)}})[0], f32(expected));
  };
  for (int iteration = 0; iteration < 2; ++iteration) {
    check({1, -1, 2, 5}, {1, 2});
    check({-1, 4, 1, 5}, {1});
    check({2, 1, -3, 9}, {2, 1});
    check({-1, -1, -1, -1}, {});
  }
  threshold.set_value(Tensor::scalar(1.5F));
  check({1, -1, 2, 5}, {2});
}

}  // namespace
