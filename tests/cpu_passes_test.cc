// The CPU's passes, on printed IR. Each expected text follows from the pass's rule.

#include "executor/backends/cpu/passes/cpu_passes.h"

#include "executor/backends/cpu/kernels/cache_sizes.h"
#include "executor/backends/cpu/kernels/generated/map_chain.h"
#include "test_program.h"

namespace gradgraph::engine {
namespace {

using Op = ElementwiseOp;

TEST_CASE_METHOD(TestProgram, "tile: maps on 32 KiB become a loop over four tiles of 8 KiB") {
  if (get_l1_cache_bytes() != 32 << 10) SKIP("the tile size is that of a 32 KiB cache");
  tile_program(finish({builder.map(Op::tanh, {builder.map(Op::exp, {add_input({8192})})})}),
               {.threads = 1});
  check_ir(program, R"(
%0: f32[8192] = input
%1: f32[8192] = tile_loop(%0) count=4 carries=0 axes=[0]->[0]
  %0: f32[2048] = input
  %1: f32[2048] = map exp(%0)
  %2: f32[2048] = map tanh(%1)
  return (%2)
return (%1)
)");
}

TEST_CASE_METHOD(TestProgram, "tile: a sum over the split axis accumulates in a 128-byte row") {
  if (get_l1_cache_bytes() != 32 << 10) SKIP("the tile size is that of a 32 KiB cache");
  const ValueId terms = builder.map(Op::exp, {add_input({8192})});
  tile_program(finish({builder.reduce(Op::add, terms, {1})}), {.threads = 1});
  check_ir(program, R"(
%0: f32[8192] = input
%1: f32[1, 32] = tile_loop(%0) count=4 carries=0 axes=[0]->[-1]
  %0: f32[2048] = input
  %1: f32[1] = input
  %2: f32[2048] = map exp(%0)
  %3: f32[1] = reduce add(%2)
  %4: f32[1] = map add(%1, %3)
  return (%4)
%2: f32[1, 1] = slice(%1) [0, 1, 0, 1]
%3: f32[1] = reshape(%2)
return (%3)
)");
}

TEST_CASE_METHOD(TestProgram, "tile: values that fit one tile get no loop") {
  tile_program(finish({builder.map(Op::tanh, {builder.map(Op::exp, {add_input({2048})})})}),
               {.threads = 2});
  check_ir(program, R"(
%0: f32[2048] = input
%1: f32[2048] = map exp(%0)
%2: f32[2048] = map tanh(%1)
return (%2)
)");
}

TEST_CASE_METHOD(TestProgram, "peephole fusion: a bias becomes a matmul's addend") {
  const ValueId matmul = builder.add({&primitives::matmul, {add_input({2, 3}), add_input({3, 4})}},
                                     DType::f32, {2, 4});
  fuse_adjacent_instructions(finish({builder.map(Op::add, {matmul, add_input({4})})}));
  check_ir(program, R"(
%0: f32[2, 3] = input
%1: f32[3, 4] = input
%2: f32[4] = input
%3: f32[2, 4] = matmul(%0, %1, %2)
return (%3)
)");
}

TEST_CASE_METHOD(TestProgram, "peephole fusion: a sum of products becomes one reduction") {
  const ValueId terms = builder.map(Op::multiply, {add_input({4}), add_input({4})});
  fuse_adjacent_instructions(finish({builder.reduce(Op::add, terms, {1})}));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = input
%2: f32[1] = reduce add(%0, %1)
return (%2)
)");
}

TEST_CASE_METHOD(TestProgram, "peephole fusion: a product within a difference is contracted") {
  const ValueId minuend = add_input({4});
  const ValueId product = builder.map(Op::multiply, {add_input({4}), add_input({4})});
  fuse_adjacent_instructions(finish({builder.map(Op::subtract, {minuend, product})}));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = input
%2: f32[4] = input
%3: f32[4] = map subtract_product(%1, %2, %0)
return (%3)
)");
}

TEST_CASE_METHOD(TestProgram, "chain fusion: a value that only the chain reads joins it") {
  if (!generated::can_generate_code()) SKIP("this CPU has no code generator");
  const ValueId sum = builder.map(Op::add, {add_input({4}), add_input({4})});
  fuse_chains(finish({builder.map(Op::divide, {builder.map(Op::relu, {sum}), sum})}));
  const generated::MapChain chain{2, {{Op::add, {0, 1}}, {Op::relu, {2}}, {Op::divide, {3, 2}}}};
  REQUIRE(program.instructions.size() == 1);
  CHECK(program.instructions[0].inputs == ValueIds{0, 1});
  CHECK(program.instructions[0].attributes == chain.pack());
}

TEST_CASE_METHOD(TestProgram, "chain fusion: a result with a second use is not fused") {
  const ValueId sum = builder.map(Op::add, {add_input({4}), add_input({4})});
  fuse_chains(finish({builder.map(Op::relu, {sum}), sum}));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = input
%2: f32[4] = map add(%0, %1)
%3: f32[4] = map relu(%2)
return (%3, %2)
)");
}

TEST_CASE_METHOD(TestProgram, "chain fusion: nothing moves across the commit") {
  const ValueId sum = builder.map(Op::add, {add_input({4}), add_input({4})});
  program.append({&primitives::commit, {}});
  const ValueId update = program.add_value(DType::f32, {4});
  program.append({&primitives::map, {sum}, {update}, {}, Op::relu});
  fuse_chains(finish({update}, 1));
  check_ir(program, R"(
%0: f32[4] = input
%1: f32[4] = input
%2: f32[4] = map add(%0, %1)
commit()
%3: f32[4] = map relu(%2)
return () update (%3)
)");
}

}  // namespace
}  // namespace gradgraph::engine
