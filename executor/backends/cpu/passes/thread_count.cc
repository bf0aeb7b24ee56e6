#include "executor/backends/cpu/passes/cpu_passes.h"

#include "executor/backends/cpu/lowering/lowering_table.h"

namespace gradgraph::engine {
namespace {

/// Below this, moving values between cores costs more than threads gain: a step of 45,000 cycles
/// took twice as long on two.
constexpr std::int64_t min_cycles_for_threads = 120'000;

/// A value this large overflows one core's cache anyway: a map on 1 MB ran 1.7 times as fast on
/// two.
constexpr std::int64_t min_streamed_bytes = 1 << 20;

}  // namespace

int choose_program_thread_count(const Program& program, int max_threads) {
  // Results that are views or inputs are copied out.
  std::int64_t cycles = estimate_cycles(program);
  for (const ValueId output : program.outputs) {
    const int producer = program[output].producer;
    if (producer < 0 || program.instructions[producer].primitive->view != nullptr)
      cycles += program[output].bytes() / 32;
  }
  const bool streams =
      std::ranges::any_of(program.instructions, [&](const Instruction& instruction) {
        return instruction.is(primitives::map) &&
               program[instruction.outputs[0]].bytes() >= min_streamed_bytes;
      });
  return !streams && cycles < min_cycles_for_threads ? 1 : max_threads;
}

}  // namespace gradgraph::engine
