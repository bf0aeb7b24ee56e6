// Computing the values that shapes and axes depend on, while a program is being built.
#pragma once

#include <functional>
#include <map>

#include "executor/ir/builder.h"
#include "executor/ir/dead_code.h"

namespace gradgraph::engine {

class StaticInputEvaluator {
 public:
  /// Computes a subprogram's one output. `node` is the user's node that needs it.
  using Evaluator = std::function<Tensor(Subprogram subprogram, const Node& node)>;

  StaticInputEvaluator(Builder& builder, Evaluator evaluate)
      : builder_(builder), evaluate_(std::move(evaluate)) {}

  /// Evaluates each value once.
  Tensor fold(ValueId value, const Node& node);
  /// Makes a run fail unless the folded values are unchanged. Those that depend on a parameter may
  /// change between the lookup of a plan and its execution.
  void add_runtime_checks();

 private:
  Builder& builder_;
  Evaluator evaluate_;
  std::map<ValueId, Tensor> folded_;
};

}  // namespace gradgraph::engine
