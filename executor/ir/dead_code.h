// Dead code elimination and dependency queries.
#pragma once

#include <absl/functional/function_ref.h>

#include "executor/ir/program.h"

namespace gradgraph::engine {

/// Whether it must run even if nothing reads its outputs.
bool has_effect(const Instruction& instruction);

/// Removes the instructions, and the operands of loops and conditionals, that no output or effect
/// depends on.
void remove_dead_code(Program& program);

/// For each value, whether one of `roots` or an instruction that `is_root` accepts depends on it.
std::vector<bool> find_ancestors(const Program& program, absl::Span<const ValueId> roots,
                                 absl::FunctionRef<bool(const Instruction&)> is_root);

/// The instructions that one value depends on, as a separate program.
struct Subprogram {
  Program program;
  /// For each of its inputs, the index among the inputs of the source program.
  std::vector<std::size_t> inputs;
};
Subprogram extract_subprogram(const Program& program, ValueId root);

}  // namespace gradgraph::engine
