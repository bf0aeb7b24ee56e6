// Data-parallel partitioning, on printed IR. It needs no MPI job.

#include "distributed/spmd_partitioner.h"

#include "tests/test_program.h"

namespace gradgraph::engine {
namespace {

using Op = ElementwiseOp;

/// Treats every input as a feed, and zeroes the program's hash in the `begin_run` instruction.
void partition(Program& program, int rank, int rank_count) {
  const std::vector<ValueId> feeds = program.inputs;
  distributed::partition_data_parallel(program, feeds, rank, rank_count);
  program.instructions.front().attributes[0] = 0;
}

TEST_CASE_METHOD(TestProgram, "a sum over the batch becomes an all-reduce", "[ranks]") {
  const ValueId terms = builder.map(Op::exp, {add_input({4, 3})});
  partition(finish({builder.reduce(Op::add, terms, {1, 3})}), 1, 2);
  // The combination 0 is an f32 sum, and 12 bytes are padded to 16.
  check_ir(program, R"(
%0: f32[4, 3] = input
%1: u8[] = begin_run(%0, %0) [0, 0, 16]
%2: f32[2, 3] = slice(%0) [2, 1, 0, 1]
%3: f32[2, 3] = map exp(%2)
%4: f32[1, 3] = reduce add(%3)
%5: u8[] = start_exchange(%1, %4) [0, 0, 16]
%6: u8[], %7: f32[1, 3] = await_exchange(%5) [0]
end_run(%6)
return (%7)
)");
}

TEST_CASE_METHOD(TestProgram, "a maximum over the batch gathers its input", "[ranks]") {
  const ValueId terms = builder.map(Op::exp, {add_input({5, 2})});
  partition(finish({builder.reduce(Op::maximum, terms, {1, 2})}), 1, 2);
  // The second of two ranks has the rows [2, 5). The combination 2 is a bitwise or.
  check_ir(program, R"(
%0: f32[5, 2] = input
%1: u8[] = begin_run(%0, %0) [0, 2, 40]
%2: f32[3, 2] = slice(%0) [2, 1, 0, 1]
%3: f32[3, 2] = map exp(%2)
%4: f32[5, 2] = pad_with_zeros(%3) [2, 1, 0, 1]
%5: u8[] = start_exchange(%1, %4) [0, 2, 40]
%6: u8[], %7: f32[5, 2] = await_exchange(%5) [0]
%8: f32[1, 2] = reduce maximum(%7)
end_run(%6)
return (%8)
)");
}

TEST_CASE_METHOD(TestProgram, "a rank without examples contributes zeros", "[ranks]") {
  partition(finish({builder.reduce(Op::add, add_input({2}), {1})}), 0, 3);
  check_ir(program, R"(
%0: f32[2] = input
%1: u8[] = begin_run(%0, %0) [0, 0, 8]
%2: f32[1] = broadcast(0)
%3: u8[] = start_exchange(%1, %2) [0, 0, 8]
%4: u8[], %5: f32[1] = await_exchange(%3) [0]
end_run(%4)
return (%5)
)");
}

}  // namespace
}  // namespace gradgraph::engine
