// Programs as text, for dumps and tests.
#pragma once

#include <string>

#include "executor/ir/program.h"

namespace gradgraph::engine {

/// One line for each input and instruction, for example "%2: f32[4] = map add(%0, 1)". Values are
/// numbered in order of appearance, and bodies are indented below their instruction.
std::string to_string(const Program& program);

}  // namespace gradgraph::engine
