// The definition of an op.
#pragma once

#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "kernel_call.h"
#include "op_type.h"

namespace gradgraph {

using TensorTypes = std::vector<TensorType>;

/// What a gradient rule is given: the node, and the gradients that have reached its outputs.
struct DiffContext : Node {
  /// One for each output. At least one is defined; an undefined one means zeros.
  Variables upstreams;
  /// For each input, whether its gradient is requested.
  std::vector<bool> wanted;
  /// Reverse mode itself, for rules that differentiate a subgraph. A gradient is undefined where
  /// no output depends on the variable.
  Variables (*differentiate)(ListView<Variable> outputs, ListView<Variable> upstreams,
                             ListView<Variable> with_respect_to) = nullptr;

  /// For an op with one output.
  const Variable& upstream() const { return upstreams[0]; }
  const Variable& output() const { return outputs[0]; }
};

/// The complete definition of an op. Register it with `op_registry().add`.
struct DifferentialFunction {
  static constexpr int any_number = std::numeric_limits<int>::max();

  std::string name;
  int min_inputs = 1;
  int max_inputs = min_inputs;
  /// Inputs from this index on are static: small integers, such as axes, that a plan must know.
  int first_static_input = any_number;
  /// Each attribute with its default, which also gives its type.
  std::vector<NamedAttribute> attributes{};
  /// Whether a loop should keep its results for the backward pass instead of recomputing them.
  bool costly = false;

  /// Output dtypes and shapes, or an Error that states the violated rule. It runs on partial shapes
  /// when the node is added, and on full ones when a plan is made. Without it, they are inferred
  /// from the decomposition.
  std::function<TensorTypes(const Node&)> infer{};

  /// Adds ops that compute each requested input's gradient; undefined or missing means zeros. One
  /// may have a shape that the input broadcasts to. Without it, the decomposition is
  /// differentiated.
  std::function<Variables(const DiffContext&)> do_diff{};

  /// The same outputs from other ops, used where no kernel supports the op. It must accept partial
  /// shapes unless there is a `do_diff`.
  std::function<Variables(const Node&)> decompose{};
  /// Computes the outputs, for an op that others cannot express. It must depend on its inputs
  /// alone, may be called from several threads at once, and may throw Error.
  std::function<void(const KernelCall&)> kernel{};
  /// How many leading axes all outputs and all but the static inputs share. The kernel is then
  /// called for each index of those, without them, and the calls are distributed over threads.
  std::function<int(const Node&)> batch_rank{};
  /// The op family. Its dtype rule is checked for every node.
  OpType type = OpType::custom;
  /// How many results it has, or `any_number`, for its descriptor.
  int outputs = 1;
  /// The kernel's time grows as this power of its largest operand's size. Planning counts by it
  /// when a shape depends on the op.
  double growth = 1;
};

/// Differentiates `build(context)` instead of the node.
Variables differentiate_through(const DiffContext& context,
                                const std::function<Variables(const Node&)>& build);

}  // namespace gradgraph
