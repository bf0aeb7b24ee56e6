// The IR verifier rejects each kind of broken program, and the pipeline names the pass at fault.

#include "executor/passes/pipeline.h"
#include "support.h"
#include "test_program.h"

namespace gradgraph::engine {
namespace {

using Op = ElementwiseOp;

/// tanh(exp(input)), whose values have the ids 0, 1 and 2.
Program make_valid_program() {
  TestProgram test;
  return test.finish(
      {test.builder.map(Op::tanh, {test.builder.map(Op::exp, {test.add_input({4})})})});
}

void check_rejected(const Program& program, const std::vector<std::string>& phrases) {
  check_error(ErrorCode::internal, phrases, [&] { verify_program(program); });
}

TEST_CASE("the verifier rejects a program that is not in SSA form") {
  Program program = make_valid_program();
  SECTION("a use before the definition") {
    program.instructions[0].inputs = {2};
    check_rejected(program, {"instruction 0 (map)", "reads an undefined value"});
  }
  SECTION("a second definition") {
    program.instructions[1].outputs = {1};
    check_rejected(program, {"instruction 1 (map)", "defines a value twice"});
  }
  SECTION("a stale producer index") {
    program.values[2].producer = 0;
    check_rejected(program, {"instruction 1 (map)", "stale producer index"});
  }
  SECTION("an output without a definition") {
    program.instructions.pop_back();
    check_rejected(program, {"undefined output"});
  }
}

TEST_CASE("the verifier rejects operand types that contradict the primitive") {
  struct Case {
    Instruction instruction;
    Value output;
  };
  // The inputs 0 and 1 are f32[2, 3] and f32[4, 5].
  const std::vector<Case> cases{
      {{&primitives::reshape, {0}}, {DType::f32, {7}}},
      {{&primitives::reshape, {0}}, {DType::f64, {6}}},
      {{&primitives::broadcast, {0}}, {DType::f32, {4, 3}}},
      {{&primitives::transpose, {0}, {}, {1, 0}}, {DType::f32, {2, 3}}},
      {{&primitives::slice, {0}, {}, {0, 1}}, {DType::f32, {1, 3}}},
      {{&primitives::map, {0}}, {DType::f32, {2, 3}}},
      {{&primitives::map, {0, 1}, {}, {}, Op::add}, {DType::f32, {4, 5}}},
      {{&primitives::reduce, {0}, {}, {}, Op::add}, {DType::f32, {2, 2}}},
      {{&primitives::matmul, {0, 1}}, {DType::f32, {2, 5}}},
  };
  for (const auto& [instruction, output] : cases) {
    TestProgram test;
    test.add_input({2, 3});
    test.add_input({4, 5});
    test.builder.add(instruction, output.dtype, output.shape);
    INFO(to_string(test.program));
    check_rejected(test.program,
                   {std::string(instruction.primitive->name), "inconsistent operand types"});
  }
}

TEST_CASE_METHOD(TestProgram, "the verifier checks loops and their bodies") {
  Program body = make_valid_program();
  SECTION("a carry whose shape differs from the body's") {
    add_scan(body, {add_input({5})}, 1, 3);
    check_rejected(program, {"(scan)", "inconsistent operand types"});
  }
  SECTION("a sequence whose length differs from the step count") {
    add_scan(body, {add_input({2, 4})}, 0, 3);
    check_rejected(program, {"(scan)", "inconsistent operand types"});
  }
  SECTION("a broken body") {
    body.instructions[0].inputs = {2};
    add_scan(body, {add_input({4})}, 1, 3);
    check_rejected(program, {"reads an undefined value"});
  }
}

TEST_CASE("the pipeline skips disabled passes, and names the pass that broke a program") {
  const auto drop_first = [](Program& program) { program.instructions.pop_front(); };
  Program program = make_valid_program();
  run_passes({Pass{"drop_first", false, drop_first}}, program);
  CHECK(program.instructions.size() == 2);
  check_error(ErrorCode::internal, {"after the pass drop_first", "undefined value"},
              [&] { run_passes({Pass{"drop_first", true, drop_first}}, program); });
}

}  // namespace
}  // namespace gradgraph::engine
