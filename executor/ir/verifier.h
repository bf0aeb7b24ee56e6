// Checking the invariants of a program.
#pragma once

#include "executor/ir/program.h"

namespace gradgraph::engine {

/// Throws an internal Error unless each value is defined once and before its uses, producer indices
/// are current, and each instruction's operand types agree with its primitive. Checks bodies too.
void verify_program(const Program& program);

}  // namespace gradgraph::engine
