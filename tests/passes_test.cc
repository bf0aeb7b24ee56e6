// The device-independent passes, on printed IR. Each expected text follows from the pass's rule.

#include "executor/passes/passes.h"

#include <bit>

#include "executor/ir/dead_code.h"
#include "test_program.h"

namespace gradgraph::engine {
namespace {

using Op = ElementwiseOp;

TEST_CASE_METHOD(TestProgram, "simplify: adding 0 and multiplying by 1 are removed") {
  const ValueId scaled = builder.map(Op::multiply, {add_input({4}), builder.scalar(1, DType::f32)});
  simplify(finish({builder.map(Op::add, {builder.scalar(0, DType::f32), scaled})}));
  check_ir(program, R"(
%0: f32[4] = input
return (%0)
)");
}

TEST_CASE_METHOD(TestProgram, "simplify: multiplying by 0 stays, since the operand may be NaN") {
  simplify(finish({builder.map(Op::multiply, {add_input({4}), builder.scalar(0, DType::f32)})}));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = map multiply(%0, 0)
return (%1)
)");
}

TEST_CASE_METHOD(TestProgram, "simplify: a map runs before a broadcast") {
  simplify(finish({builder.map(Op::exp, {builder.broadcast(add_input({4}), {3, 4})})}));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = map exp(%0)
%2: f32[3, 4] = broadcast(%1)
return (%2)
)");
}

TEST_CASE_METHOD(TestProgram, "simplify: a negation moves through a sum and into a subtraction") {
  const ValueId x = add_input({2, 3});
  const ValueId y = add_input({2, 1});
  const ValueId sum = builder.reduce(Op::add, builder.map(Op::negative, {x}), {2, 1});
  simplify(finish({builder.map(Op::add, {y, sum})}));
  check_ir(program, R"(
%0: f32[2, 3] = input
%1: f32[2, 1] = input
%2: f32[2, 1] = reduce add(%0)
%3: f32[2, 1] = map subtract(%1, %2)
return (%3)
)");
}

TEST_CASE_METHOD(TestProgram, "simplify: a pad of a pad becomes one pad") {
  const auto add_pad = [&](ValueId x, Sizes attributes, Sizes shape) {
    return builder.add({&primitives::pad_with_zeros, {x}, {}, std::move(attributes)}, DType::f32,
                       std::move(shape));
  };
  const ValueId inner = add_pad(add_input({2, 3}), {0, 1, 1, 2}, {2, 6});
  simplify(finish({add_pad(inner, {1, 1, 2, 1}, {4, 9})}));
  remove_dead_code(program);
  check_ir(program, R"(
%0: f32[2, 3] = input
%1: f32[4, 9] = pad_with_zeros(%0) [1, 1, 3, 2]
return (%1)
)");
}

TEST_CASE_METHOD(TestProgram, "simplify: a cube becomes two multiplications") {
  simplify(finish({builder.map(Op::pow, {add_input({4}), builder.scalar(3, DType::f32)})}));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = map multiply(%0, %0)
%2: f32[4] = map multiply(%1, %0)
return (%2)
)");
}

TEST_CASE_METHOD(TestProgram, "simplify: a matrix times a column becomes a sum of products") {
  const ValueIds operands{add_input({2, 3}), add_input({3, 1})};
  simplify(finish({builder.add({&primitives::matmul, operands}, DType::f32, {2, 1})}));
  check_ir(program, R"(
%0: f32[2, 3] = input
%1: f32[3, 1] = input
%2: f32[1, 3] = reshape(%1)
%3: f32[2, 3] = map multiply(%0, %2)
%4: f32[2, 1] = reduce add(%3)
return (%4)
)");
}

TEST_CASE_METHOD(TestProgram, "simplify: a step along a sparse gradient becomes one scatter") {
  const ValueId table = add_input({100, 4});
  const ValueId indices = add_input({2}, DType::i64);
  const ValueId rows = add_input({2, 4});
  const ValueId gradient =
      builder.add({.primitive = &primitives::scatter_add,
                   .inputs = {builder.zeros(DType::f32, {100, 4}), indices, rows},
                   .attributes = {0, std::bit_cast<std::int64_t>(1.0)}},
                  DType::f32, {100, 4});
  const ValueId step = builder.map(Op::multiply, {builder.scalar(0.5, DType::f32), gradient});
  simplify(finish({builder.map(Op::subtract, {table, step})}));
  const std::string scale_bits = std::to_string(std::bit_cast<std::int64_t>(-0.5));
  check_ir(program, R"(
%0: f32[100, 4] = input
%1: i64[2] = input
%2: f32[2, 4] = input
%3: f32[100, 4] = scatter_add(%0, %1, %2) [0, )" +
                        scale_bits + R"(]
return (%3)
)");
}

TEST_CASE_METHOD(TestProgram, "hoist: a map of a sequence's elements runs once, before the scan") {
  TestProgram body;
  const ValueId carry = body.add_input({4});
  const ValueId factor = body.builder.map(Op::exp, {body.add_input({4})});
  body.finish({body.builder.map(Op::multiply, {carry, factor})});
  hoist_from_scans(finish({add_scan(body.program, {add_input({4}), add_input({3, 4})}, 1, 3)[0]}));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[3, 4] = input
%2: f32[3, 4] = map exp(%1)
%3: f32[4] = scan(%0, %2) count=3 carries=1 axes=[-1, 0]->[-1]
  %0: f32[4] = input
  %1: f32[4] = input
  %2: f32[4] = map multiply(%0, %1)
  return (%2)
return (%3)
)");
}

TEST_CASE_METHOD(TestProgram, "hoist: a sum that is added to a carry runs once, after the scan") {
  TestProgram body;
  const ValueId total = body.add_input({1});
  const ValueId sum = body.builder.reduce(Op::add, body.add_input({4}), {1});
  body.finish({body.builder.map(Op::add, {total, sum})});
  hoist_from_scans(finish({add_scan(body.program, {add_input({1}), add_input({3, 4})}, 1, 3)[0]}));
  check_ir(program, R"(
%0: f32[1] = input
%1: f32[3, 4] = input
%2: f32[4] = broadcast(0)
%3: f32[4] = scan(%2, %1) count=3 carries=1 axes=[-1, 0]->[-1]
  %0: f32[4] = input
  %1: f32[4] = input
  %2: f32[4] = map add(%0, %1)
  return (%2)
%4: f32[1] = reduce add(%3)
%5: f32[1] = map add(%0, %4)
return (%5)
)");
}

/// A scan that stacks its carries, and a reverse scan that reads them, as a gradient does.
Program make_scan_pair(std::int64_t step_count, std::int64_t width) {
  TestProgram forward;
  const ValueId state = forward.add_input({width});
  forward.finish({forward.builder.map(Op::tanh, {state}), state});
  TestProgram backward;
  backward.finish({backward.builder.map(
      Op::multiply, {backward.add_input({width}), backward.add_input({width})})});
  TestProgram outer;
  const ValueIds saved = outer.add_scan(forward.program, {outer.add_input({width})}, 1, step_count);
  return outer.finish({outer.add_scan(backward.program, saved, 1, step_count, true)[0]});
}

TEST_CASE("chunk scans: two scans of 1024 steps become 32 chunks each, with no full stack") {
  constexpr int chunk_count = 32;
  const auto name = [](int number) { return "%" + std::to_string(number); };
  const auto fence = [](int stage) { return "fence() [" + std::to_string(stage) + "]\n"; };
  std::string expected = "\n%0: f32[256] = input\n";
  int carry = 0;
  for (int chunk = 0; chunk < chunk_count; ++chunk) {
    expected += fence(1 + chunk) + name(2 * chunk + 1) + ": f32[256], " + name(2 * chunk + 2) +
                ": f32[32, 256] = scan(" + name(carry) + R"() count=32 carries=1 axes=[-1]->[-1, 0]
  %0: f32[256] = input
  %1: f32[256] = map tanh(%0)
  return (%1, %0)
)";
    carry = 2 * chunk + 1;
  }
  for (int i = 0; i < chunk_count; ++i) {
    const int stack = 2 * (chunk_count - i);
    const int result = 2 * chunk_count + 1 + i;
    expected += fence(1 + chunk_count + i) + name(result) + ": f32[256] = scan(" + name(carry) +
                ", " + name(stack) + R"() count=32 carries=1 reverse axes=[-1, 0]->[-1]
  %0: f32[256] = input
  %1: f32[256] = input
  %2: f32[256] = map multiply(%0, %1)
  return (%2)
)";
    carry = result;
  }
  Program program = make_scan_pair(1024, 256);
  chunk_long_scans(program);
  check_ir(program, expected + "return (" + name(carry) + ")\n");
}

TEST_CASE("chunk scans: scans under 1024 steps, or with stacks under 1 MiB, are unchanged") {
  for (Program program : {make_scan_pair(1023, 512), make_scan_pair(1024, 255)}) {
    const std::string before = to_string(program);
    chunk_long_scans(program);
    CHECK(to_string(program) == before);
  }
}

TEST_CASE_METHOD(TestProgram, "commit: results and checks precede it, and updates follow it") {
  const ValueId x = add_input({4});
  const ValueId weights = add_input({4});
  const ValueId gradient = builder.map(Op::tanh, {x});
  const ValueId update = builder.map(Op::subtract, {weights, gradient});
  add_finite_check(gradient);
  insert_commit(finish({builder.map(Op::exp, {x}), update}, 1));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = input
%2: f32[4] = map tanh(%0)
require_finite(%2)
%3: f32[4] = map exp(%0)
commit()
%4: f32[4] = map subtract(%1, %2)
return (%3) update (%4)
)");
}

TEST_CASE_METHOD(TestProgram, "commit: a program without updates has none") {
  insert_commit(finish({builder.map(Op::exp, {add_input({4})})}));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = map exp(%0)
return (%1)
)");
}

TEST_CASE_METHOD(TestProgram, "layouts: a transpose moves from a map's input to its output") {
  choose_layouts(finish({builder.map(Op::exp, {builder.transpose(add_input({2, 3}), {1, 0})})}));
  check_ir(program, R"(
%0: f32[2, 3] = input
%1: f32[2, 3] = map exp(%0)
%2: f32[3, 2] = transpose(%1) [1, 0]
return (%2)
)");
}

TEST_CASE_METHOD(TestProgram, "layouts: a reduction of a short last axis gets a long last axis") {
  choose_layouts(finish({builder.reduce(Op::add, add_input({128, 2}), {128, 1})}));
  check_ir(program, R"(
%0: f32[128, 2] = input
%1: f32[2, 128] = transpose(%0) [1, 0]
%2: f32[1, 128] = reduce add(%1)
%3: f32[128, 1] = reshape(%2)
return (%3)
)");
}

TEST_CASE_METHOD(TestProgram, "dead code: unused instructions are removed, and checks stay") {
  const ValueId x = add_input({4});
  builder.map(Op::sin, {builder.map(Op::cos, {x})});
  add_finite_check(builder.map(Op::exp, {x}));
  remove_dead_code(finish({x}));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = map exp(%0)
require_finite(%1)
return (%0)
)");
}

TEST_CASE_METHOD(TestProgram, "dead code: a carry stays only if a live carry depends on it") {
  TestProgram body;
  const ValueIds carries{body.add_input({1}), body.add_input({2}), body.add_input({2})};
  const ValueId factor = body.builder.map(Op::exp, {carries[0]});
  const ValueId unused = body.builder.map(Op::tanh, {carries[1]});
  body.finish({factor, unused, body.builder.map(Op::multiply, {carries[2], carries[0]})});
  const ValueIds inputs{add_input({1}), add_input({2}), add_input({2})};
  remove_dead_code(finish({add_scan(body.program, inputs, 3, 5)[2]}));
  check_ir(program, R"(
%0: f32[1] = input
%1: f32[2] = input
%2: f32[2] = input
%3: f32[1], %4: f32[2] = scan(%0, %2) count=5 carries=2 axes=[-1, -1]->[-1, -1]
  %0: f32[1] = input
  %1: f32[2] = input
  %2: f32[1] = map exp(%0)
  %3: f32[2] = map multiply(%1, %0)
  return (%2, %3)
return (%4)
)");
}

}  // namespace
}  // namespace gradgraph::engine
