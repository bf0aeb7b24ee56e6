// The limit on the work of computing shapes while planning.

#include "support.h"

namespace {

using gg::ErrorCode;
using Computation = std::function<Variable(const Variable& one)>;

/// Ones, whose number is that of the value's non-zero elements.
Variable make_ones_sized_by(const Variable& value) {
  const Variable count = gg::sum(gg::cast(value != 0, DType::i64));
  return gg::full({gg::reshape(count, {1}), DType::f32}, 1);
}

/// Adds `one` until the total reaches `last`.
Variable count_up(const Variable& one, double last) {
  return gg::while_loop([&](const Variables& carries) { return carries[0] < last; },
                        [&](const Variables& carries) { return Variables{carries[0] + one}; },
                        {one})[0];
}

Variable iterate_in_scan(const Variable& one, std::int64_t length, const Computation& step) {
  const auto body = [&](const Variables& carries, const Variables&) {
    return gg::ScanResult{{step(carries[0])}};
  };
  return gg::scan(body, {one}, {}, {.length = length}).carries[0];
}

Variable broadcast(const Variable& one, const gg::Shape& shape) {
  return gg::broadcast_to(one, shape);
}

void check_refused(const Variable& fetch, const gg::Feeds& feeds = {}) {
  check_error(ErrorCode::out_of_range, {"more work"},
              [&] { gg::Executor(fetch.graph()).plan({fetch}, feeds); });
}

/// Each starts from a scalar 1 in f64, and would take minutes or never finish.
std::vector<std::pair<std::string, Computation>> make_long_computations() {
  using X = const Variable&;
  return {
      {"a sum", [](X one) { return gg::sum(broadcast(one, {gg::max_elements})); }},
      {"a matmul",
       [](X one) {
         return gg::matmul(broadcast(one, {64, 1 << 21}), broadcast(one, {1 << 21, 64}));
       }},
      {"a pool",
       [](X one) {
         return gg::max_pool(broadcast(one, {1, 1, 512, 512}),
                             {.window = 511, .padding = gg::Padding::same()});
       }},
      {"a decomposition", [](X one) { return gg::inverse(broadcast(one, {2048, 2048})); }},
      {"a scan",
       [](X one) { return iterate_in_scan(one, gg::max_elements, [](X x) { return x + 1; }); }},
      {"a stack that needs 4 GiB",
       [](X one) {
         const auto step = [](const Variables& carries, const Variables&) {
           return gg::ScanResult{carries, {broadcast(carries[0], {1 << 20})}};
         };
         return gg::scan(step, {one}, {}, {.length = 512}).outputs[0];
       }},
      {"an endless loop in a branch",
       [](X one) {
         return gg::cond(one > 0, [&] { return count_up(one, inf); }, [&] { return one; });
       }},
      {"an endless loop", [](X one) { return count_up(one, inf); }},
      {"short loops in a scan",
       [](X one) {
         return iterate_in_scan(one, 100'000, [](X x) { return count_up(x / x, 100'000); });
       }},
  };
}

}  // namespace

TEST_CASE("a shape that takes too long to compute is refused") {
  for (const auto& [name, compute] : make_long_computations()) {
    CAPTURE(name);
    FedGraph fed;
    for (const Variable& one :
         {fed.graph.constant(Tensor::scalar(1.0)), fed.feed(Tensor::scalar(1.0))})
      check_refused(make_ones_sized_by(compute(one)), fed.feeds);
  }
}

TEST_CASE("a run refuses a shape of constants that would never be known") {
  Graph graph;
  const Variable total =
      gg::sum(broadcast(graph.constant(Tensor::scalar(1.0)), {gg::max_elements}));
  const Variable sized = make_ones_sized_by(total).named("sized");
  check_error(ErrorCode::out_of_range, {"'sized'", "more work", "limit_planning"},
              [&] { gg::eval(sized); });
}

TEST_CASE("the limit on planning holds in bodies, and for the guards of a cached plan") {
  FedGraph fed;
  const Variable x = fed.feed(Tensor::scalar(1.0));
  const Variable never_taken = gg::cond(
      x < 0, [&] { return gg::sum(make_ones_sized_by(count_up(x, inf))); },
      [&] { return gg::cast(x, DType::f32); });
  check_refused(never_taken, fed.feeds);

  Graph graph;
  const Variable step = graph.placeholder("step", DType::f64, {});
  const Variable sized = make_ones_sized_by(count_up(step, 5));
  const gg::Executor executor(graph);
  executor.plan({sized}, {{step, Tensor::scalar(1.0)}});
  check_error(ErrorCode::out_of_range, {"more work"},
              [&] { executor.plan({sized}, {{step, Tensor::scalar(0.0)}}); });
}

TEST_CASE("a shape may take long to compute in a run, or once the limit is lifted") {
  constexpr double last = 4e6;
  const auto ones_up_to_last = [](const Variable& one) {
    return gg::sum(
        gg::full({gg::reshape(gg::cast(count_up(one, last), DType::i64), {1}), DType::f32}, 1));
  };
  FedGraph fed;
  for (const Variable& one :
       {fed.graph.constant(Tensor::scalar(1.0)), fed.feed(Tensor::scalar(1.0))}) {
    const Variable total = ones_up_to_last(one);
    check_refused(total, fed.feeds);
    CHECK(fed.eval(total).item<double>() == last);
    CHECK_NOTHROW(gg::Executor(fed.graph).plan({total}, fed.feeds, {.limit_planning = false}));
  }
}

TEST_CASE("a plan that needed a higher limit is not reused by a call with a lower one") {
  // Each iteration costs over 64 operations, so this exceeds the 2^28 that `plan` allows.
  constexpr double last = 5e6;
  Graph graph;
  const Variable size = gg::cast(count_up(graph.constant(Tensor::scalar(1.0)), last), DType::i64);
  const Variable total = gg::sum(gg::full({gg::reshape(size, {1}), DType::f64}, 1));
  const gg::Executor executor(graph);
  SECTION("without a limit") { executor.plan({total}, {}, {.limit_planning = false}); }
  SECTION("under the limit of a run") { CHECK(executor.run({total})[0].item<double>() == last); }
  check_error(ErrorCode::out_of_range, {"more work"}, [&] { executor.plan({total}); });
}

TEST_CASE("the allowance for planning grows with the graph's tensors") {
  constexpr std::int64_t count = 1 << 24;
  const auto count_flags = [](const Variable& flags) {
    return gg::sum(make_ones_sized_by(gg::cumsum(gg::cast(flags, DType::f32), 0)));
  };
  Graph graph;
  check_refused(count_flags(broadcast(graph.constant(Tensor::scalar(true)), {count})));
  const Variable total = count_flags(graph.constant(Tensor::ones({count}, DType::boolean)));
  const gg::Executor executor(graph);
  executor.plan({total});
  CHECK(executor.run({total})[0].item<double>() == count);
}

TEST_CASE("many shapes that each depend on a long chain are refused") {
  Graph graph;
  Variable size = graph.constant(Tensor::from({std::int64_t{1}}));
  Variable x = graph.constant(f32({1}));
  for (int i = 0; i < 100'000; ++i) x = gg::reshape(x, size = size * size);
  check_refused(x);
}

TEST_CASE("compiling a chain of matmuls again for each of many shapes is refused") {
  // 200 shapes compile 20,100 matmuls, at 2^16 operations each.
  Graph graph;
  Variable matrix = graph.constant(f32({1}, {{1, 1}}));
  Variable x = graph.constant(f32({1}));
  for (int i = 0; i < 200; ++i) {
    matrix = gg::matmul(matrix, matrix);
    x = x + make_ones_sized_by(matrix);
  }
  check_refused(x);
}

namespace {

/// Each loop passes its carries down by one, so that they are found to be needed one by one.
Variables shift_carries(const Variables& values, int depth) {
  if (depth == 0) {
    Variables next(values.begin() + 1, values.end());
    next.push_back(values.back() + 1);
    return next;
  }
  const auto step = [&](const Variables& carries, const Variables&) {
    return gg::ScanResult{shift_carries(carries, depth - 1)};
  };
  return gg::scan(step, values, {}, {.length = 2}).carries;
}

}  // namespace

TEST_CASE("nested loops are planned without trying each level again for each outer carry") {
  constexpr int depth = 16;
  constexpr int carry_count = 40;
  FedGraph fed;
  Variables values;
  for (int i = 0; i < carry_count; ++i)
    values.push_back(fed.feed(Tensor::scalar(static_cast<double>(i))));
  // Each of the 2^depth shifts adds 1 to every carry.
  fed.check(shift_carries(values, depth)[0], Tensor::scalar(static_cast<double>(1 << depth)));
}
