// Liveness analysis of a program, including the bodies of its loops and conditionals.
#pragma once

#include <map>

#include "executor/ir/program.h"

namespace gradgraph::engine {

struct Liveness {
  /// By value: whether an output or an effect depends on it.
  std::vector<bool> values;
  /// By instruction.
  std::vector<bool> instructions;
  /// For each live loop or conditional, by its index. Tile loops are opaque.
  std::map<int, std::vector<Liveness>> bodies{};
};

/// A live carry is live as a body's input and output and as its loop's. This takes linear time, at
/// any depth of nesting.
Liveness find_liveness(const Program& program);

}  // namespace gradgraph::engine
