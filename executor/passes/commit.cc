#include "executor/ir/dead_code.h"
#include "executor/ir/primitive.h"
#include "executor/passes/passes.h"

namespace gradgraph::engine {
namespace {

/// A while loop may never end, so it must precede the commit, while the run can still be cancelled.
bool can_fail(const Instruction& instruction) {
  return instruction.contains([](const Instruction& each) {
    return each.error_context != nullptr || each.is(primitives::while_loop);
  });
}

}  // namespace

void insert_commit(Program& program) {
  if (program.update_count == 0) return;
  const std::vector<bool> precedes_commit = find_ancestors(
      program, absl::MakeSpan(program.outputs).first(program.outputs.size() - program.update_count),
      can_fail);
  std::vector<Instruction> after_commit;
  for (Instruction& instruction : std::exchange(program.instructions, {})) {
    if (instruction.outputs.empty() || precedes_commit[instruction.outputs[0]]) {
      program.append(std::move(instruction));
    } else {
      after_commit.push_back(std::move(instruction));
    }
  }
  program.append({&primitives::commit, {}});
  for (Instruction& instruction : after_commit) program.append(std::move(instruction));
}

}  // namespace gradgraph::engine
