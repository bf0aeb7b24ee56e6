// From a graph to a program for one set of fetches, fed shapes and mode.
#pragma once

#include "executor/executor.h"
#include "executor/ir/program.h"

namespace gradgraph::engine {

struct Specialized {
  Program program;
  /// The placeholder or parameter bound to each of the program's inputs.
  Variables inputs;
  /// For each of its updates, the index of the input that it replaces.
  std::vector<std::size_t> updated_inputs{};
};

/// What specializing needs from the later stages. `node` is the user's node, for error messages.
class SpecializationContext {
 public:
  virtual ~SpecializationContext() = default;

  /// Called before each node is translated. It may throw to stop.
  virtual void begin_node() = 0;
  virtual void optimize_body(Program& body) const = 0;
  /// Computes the one output of a program, on which a shape or an axis depends.
  virtual Tensor evaluate(const Program& program, std::span<const Tensor> inputs,
                          const Node& node) = 0;
  /// The same for a shape guard: a program that reads feeds or parameters. The specialized program
  /// is valid only for runs in which each guard has the same value.
  virtual Tensor evaluate_guard(Specialized guard, const Node& node) = 0;
};

/// Prunes the graph, resolves its shapes and static inputs, and decomposes composite ops.
Specialized specialize(ListView<Variable> fetches, ListView<Feed> feeds, Mode mode,
                       SpecializationContext& context);

}  // namespace gradgraph::engine
