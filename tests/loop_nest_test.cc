// Generated code, against the separate kernels of an unoptimized plan.

#include "executor/backends/cpu/passes/loop_nest.h"

#include <catch2/generators/catch_generators.hpp>

#include "executor/backends/cpu/kernels/generated/machine_code.h"
#include "support.h"
#include "test_program.h"

namespace gradgraph::engine {
namespace {

using Op = ElementwiseOp;

void require_code_generator() {
  if (!generated::can_generate_code()) SKIP("this CPU has no code generator");
}

struct GeneratedGraph : FedGraph {
  explicit GeneratedGraph(DType float_dtype) : dtype(float_dtype) { require_code_generator(); }

  Variable feed_random(const Shape& shape) {
    return feed(make_random_tensor(shape, feeds.size() + 1, dtype));
  }

  /// Checks the results, and the gradients of the first one's sum of squares by `inputs`.
  void check_results(Variables results, const Variables& inputs, const std::string& step) const {
    if (!inputs.empty()) {
      const Variables derivatives = gradients(sum(results[0] * results[0]), inputs);
      results.insert(results.end(), derivatives.begin(), derivatives.end());
    }
    const std::vector<Tensor> expected = Executor(graph, {.optimize = false}).run(results, feeds);
    const double tolerance = dtype == DType::f64 ? 1e-12 : 1e-4;
    for (const int threads : {1, 3}) {
      const Executor executor(graph, {.threads = threads, .check_memory = true});
      const std::string plan = executor.plan(results, feeds).text;
      INFO(plan);
      CHECK(plan.find(step) != std::string::npos);
      CHECK(plan.find("generated") != std::string::npos);
      const std::vector<Tensor> actual = executor.run(results, feeds);
      for (std::size_t i = 0; i < results.size(); ++i) {
        CAPTURE(dtype, threads, i);
        check_close(actual[i], expected[i], {.relative = tolerance, .fraction_of_max = tolerance});
      }
    }
  }

  DType dtype;
};

TEST_CASE_METHOD(TestProgram, "loop nests: a pad and its readers are fused, but not its input") {
  require_code_generator();
  const ValueId x = add_input({2000}, DType::f64);
  const ValueId roots = builder.map(Op::sqrt, {add_input({1998}, DType::f64)});
  const ValueId padded =
      builder.add({&primitives::pad_with_zeros, {roots}, {}, {1, 1}}, DType::f64, {2000});
  const ValueId total = builder.reduce(Op::add, builder.map(Op::multiply, {padded, x}), {1});
  fuse_loop_nests(finish({total}), /*is_loop_body=*/false);
  check_ir(program, R"(
%0: f64[2000] = input
%1: f64[1998] = input
%2: f64[1998] = map sqrt(%1)
%3: f64[1] = loop_nest(%2, %0) [1, 2000, 1, 1, 0, 4, 1, 0] count=1 carries=0 axes=[-1, -1]->[-1]
  %0: f64[1998] = input
  %1: f64[2000] = input
  %2: f64[2000] = pad_with_zeros(%0) [1, 1]
  %3: f64[2000] = map multiply(%2, %1)
  %4: f64[1] = reduce add(%3)
  return (%4)
return (%3)
)");
}

TEST_CASE_METHOD(TestProgram, "loop nests: only a scan with a short float body is unrolled") {
  require_code_generator();
  const auto [size, dtype, is_unrolled] =
      GENERATE(std::tuple(4, DType::f32, true), std::tuple(500, DType::f32, false),
               std::tuple(4, DType::i64, false));
  TestProgram body;
  const ValueIds operands{body.add_input({size}, dtype), body.add_input({size}, dtype)};
  const Program& step = body.finish({body.builder.map(Op::multiply, operands)});
  const ValueIds inputs{add_input({size}, dtype), add_input({9, size}, dtype)};
  fuse_loop_nests(finish({add_scan(step, inputs, 1, 9)[0]}), /*is_loop_body=*/false);
  CHECK(program.instructions[0].is(is_unrolled ? scalar_scan : primitives::scan));
}

TEST_CASE("generated code gives every function's value for special arguments") {
  GeneratedGraph fed(GENERATE(DType::f32, DType::f64));
  // 11 values are unrolled, and 35 fill several vectors and leave a tail.
  const std::int64_t count = GENERATE(11, 35);
  const Numbers special{0, -0.0, 0.5, -2.5, 1, inf, -inf, not_a_number, 3.5, -1e-3, 40};
  Numbers values;
  for (std::int64_t i = 0; i < 11 * count; ++i) values.push_back(special[(i + i / count) % 11]);
  const Variable rows = fed.feed(f64(values, Shape{11, count}).cast(fed.dtype));
  const Variable a = select(rows, 0, 0);
  // A carry keeps the functions from being hoisted out of the scan.
  const auto step = [&](const Variables& carries, const Variables& elements) {
    // Copies make generated code profitable. Without them, the functions would run as chains.
    Variable b = carries[0];
    for (int i = 0; i < 6; ++i) b = roll(b, 1, 0);
    const Variable is_less = a < b;
    return ScanResult{elements,
                      {a + b,
                       a - b,
                       a * b,
                       a / b,
                       -b,
                       abs(b),
                       sqrt(b),
                       floor(b),
                       ceil(b),
                       round(b),
                       maximum(a, b),
                       minimum(a, b),
                       relu(b),
                       multiply_or_zero(a, b),
                       sign(b),
                       pow(a, b),
                       exp(b),
                       sin(a * b),
                       max(b),
                       where(a <= b, a, 2 * b),
                       is_less,
                       logical_or(is_less, a == b),
                       logical_and(logical_not(is_less), a != b),
                       cast(is_less, fed.dtype),
                       cast(b, DType::boolean)}};
  };
  fed.check_results(scan(step, {a}, {rows}).outputs, {}, "scan of 11 steps");
}

TEST_CASE("a scalar scan swaps carries, runs in reverse, and spans several calls") {
  GeneratedGraph fed(GENERATE(DType::f32, DType::f64));
  const Variable matrix = fed.feed_random({3, 3});
  const Variable initial = fed.feed_random({3});
  const Variable sequence = fed.feed_random({5000, 2});
  const auto step = [&](const Variables& carries, const Variables& elements) {
    const Variables s = unstack(tanh(0.3 * matmul(matrix, carries[0])));
    const Variable next =
        stack({s[2], s[0] * s[1], sum(elements[0])}) + 0.1 * flip(carries[1], {0});
    return ScanResult{{carries[1], next}, {pad(next, {PadWidth{1, 2}})}};
  };
  const ScanResult result = scan(step, {initial, -initial}, {sequence}, {.reverse = true});
  fed.check_results({result.outputs[0], result.carries[0]}, {matrix, initial, sequence}, "scan of");
}

TEST_CASE("a stencil with pads and periodic boundaries is split at each boundary") {
  GeneratedGraph fed(GENERATE(DType::f32, DType::f64));
  const Variable u = fed.feed_random({19, 21, 75});
  const auto shift = [&](int row, int column) {
    return slice(slice(u, {1, row, row + 19}), {2, column, column + 73});
  };
  const Variable inner = shift(0, 1) * shift(2, 1) + shift(1, 0) - 2 * shift(1, 2);
  const Variable next =
      roll(u, 3, 0) * roll(u, -1, 2) + pad(inner, {PadWidth{1, 1}, PadWidth{1, 1}});
  fed.check_results({next}, {u}, "over [19, 21, 75]");
}

TEST_CASE("a nest over all pairs reduces along each of its loops") {
  GeneratedGraph fed(GENERATE(DType::f32, DType::f64));
  const Variable x = fed.feed_random({301, 3});
  const Variable masses = fed.feed_random({301});
  const Variable differences = expand_dims(x, 1) - x;
  const Variable squares = sum(differences * differences, -1);
  const Variable is_distinct = logical_not(cast(eye(squares), DType::boolean));
  const Variable energies = where(is_distinct, masses / sqrt(squares + 0.1), 0);
  fed.check_results({sum(energies), sum(energies, 0), max(energies, 1), min(squares),
                     energies - transpose(energies), squares < 1},
                    {x, masses}, "over [301, 301]");
}

TEST_CASE("a mapped function of short vectors is vectorized along its batch") {
  GeneratedGraph fed(GENERATE(DType::f32, DType::f64));
  const Variable points = fed.feed_random({1031, 6});
  const Variable matrices = fed.feed_random({1031, 3, 3});
  const Variables results = vmap(
      [](const Variables& row) {
        const Variables halves = split(row[0], 2);
        const Variable y = cross(matmul(row[1], halves[0]), cos(halves[1])) * sum(halves[0]);
        return Variables{y, jacobian(y, row[0]), y > 0};
      },
      {points, matrices});
  fed.check_results(results, {points, matrices}, "over [1031]");
}

}  // namespace
}  // namespace gradgraph::engine
