// Batching rules of the ops that own bodies or have effects.

#include "autodiff/batching/rules.h"
#include "graph/graph_data.h"
#include "ops/arrays.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/scan.h"
#include "ops/scan_node.h"
#include "ops/shaping.h"
#include "ops/static_cond.h"

namespace gradgraph::batching {
namespace {

// A loop must know which carries are batched before its body is built. This analysis may report a
// value as batched that the rules leave shared, but never the opposite.

/// For each of a list of values, whether it is batched.
using Flags = std::vector<bool>;

Flags infer_output_flags(const Node& node, const Flags& inputs);

Flags infer_body_flags(const Graph& body, const Flags& arguments) {
  GraphData& data = GraphData::of(body);
  Flags variables(data.variables.size());
  const auto get_flags = [&](const Variables& list) {
    Flags flags;
    for (const Variable& variable : list) flags.push_back(variables[variable.index()]);
    return flags;
  };
  const auto set_flags = [&](const Variables& list, const Flags& flags) {
    for (std::size_t i = 0; i < list.size(); ++i) variables[list[i].index()] = flags[i];
  };
  set_flags(body.placeholders(), arguments);
  for (int index = 0; index < std::ssize(data.nodes); ++index) {
    const Node node = data.node(index);
    set_flags(node.outputs, infer_output_flags(node, get_flags(node.inputs)));
  }
  return get_flags(body.outputs());
}

/// The flags of a loop's outputs, at the fixed point of those of its carries.
Flags infer_loop_flags(const Graph& body, Flags arguments, std::size_t carry_count) {
  while (true) {
    Flags results = infer_body_flags(body, arguments);
    bool has_changed = false;
    for (std::size_t i = 0; i < carry_count; ++i) {
      has_changed |= results[i] && !arguments[i];
      arguments[i] = results[i] = results[i] || arguments[i];
    }
    if (!has_changed) return results;
  }
}

Flags infer_output_flags(const Node& node, const Flags& inputs) {
  const std::string& op = node.function->name;
  const bool is_batched = op != "shape_of" && std::ranges::count(inputs, true) > 0;
  Flags uniform(node.outputs.size(), is_batched);
  if (!is_batched || requires_loop(node)) return uniform;
  if (op == "scan")
    return infer_loop_flags(node.attribute<Graph>("body"), inputs, ScanNode(node).carries);
  if (op == "while_loop") {
    Flags carries = infer_loop_flags(node.attribute<Graph>("body"), inputs, node.outputs.size());
    return carries[0] ? uniform : carries;
  }
  if ((op != "cond" && op != "static_cond") || inputs[0]) return uniform;
  Flags results = infer_body_flags(node.attribute<Graph>("if_true"), inputs);
  const Flags others = infer_body_flags(node.attribute<Graph>("if_false"), inputs);
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = results[i] || others[i];
  return results;
}

/// Converts between values and the variables that a body passes, where it has been decided which of
/// those are batched.
class Signature {
 public:
  explicit Signature(const BatchContext& context) : batch_(context.batch) {
    for (const BatchedValue& operand : context.operands) flags_.push_back(operand.is_batched);
    flags_ = infer_output_flags(context, flags_);
  }

  bool is_batched(std::size_t index) const { return flags_[index]; }

  Variables to_variables(std::span<const BatchedValue> values) const {
    Variables variables;
    for (const BatchedValue& value : values)
      variables.push_back(flags_[variables.size()] ? batch_.broadcast(value) : value.variable);
    return variables;
  }

  /// `values` with its first elements replaced by `variables`.
  BatchedValues to_values(const Variables& variables, BatchedValues values = {}) const {
    values.resize(std::max(values.size(), variables.size()));
    for (std::size_t i = 0; i < variables.size(); ++i) values[i] = {variables[i], flags_[i]};
    return values;
  }

 private:
  const Batch& batch_;
  Flags flags_;
};

BatchedResults batch_scan(const BatchContext& context) {
  const ScanNode loop(context);
  const Signature signature(context);
  Variables sequences;
  for (const auto& [sequence, is_batched] :
       std::span(context.operands).subspan(loop.carries, loop.sequences))
    sequences.push_back(is_batched ? swap_axes(sequence, 0, 1) : sequence);
  const auto step = [&](const Variables& carries, const Variables& elements) {
    const LocationScope location(context.location);
    BatchedValues arguments = signature.to_values(carries, context.operands);
    for (std::size_t i = 0; i < elements.size(); ++i)
      arguments[loop.carries + i].variable = elements[i];
    const Variables results =
        signature.to_variables(context.batch.inline_body(loop.body, arguments));
    const auto first_output = results.begin() + std::ssize(carries);
    return ScanResult{Variables(results.begin(), first_output),
                      Variables(first_output, results.end())};
  };
  auto [results, stacked_outputs] =
      scan(step, signature.to_variables(std::span(context.operands).first(loop.carries)), sequences,
           {.length = loop.length < 0 ? std::nullopt : std::optional(loop.length),
            .reverse = loop.reverse});
  for (const Variable& stacked : stacked_outputs)
    results.push_back(signature.is_batched(results.size()) ? swap_axes(stacked, 0, 1) : stacked);
  return signature.to_values(results);
}

/// The body's results for the examples in which `is_active` holds. The others get the arguments of
/// an active example, so that the body never sees values that its predicate excludes.
Variables inline_for_active_examples(const Batch& batch, const Graph& body, BatchedValues arguments,
                                     const Variable& is_active) {
  const Variable indices = iota(is_active, batch.size());
  const Variable sources = where(is_active, indices, max(where(is_active, indices, 0)));
  for (BatchedValue& argument : arguments) {
    if (argument.is_batched) argument.variable = gather(argument.variable, sources);
  }
  return batch.broadcast_all(batch.inline_body(body, arguments));
}

Variables select_examples(const Variable& predicate, Variables if_true, const Variables& if_false) {
  for (std::size_t i = 0; i < if_true.size(); ++i)
    if_true[i] =
        where(align_to_axis(predicate, 0, if_false[i].shape().rank()), if_true[i], if_false[i]);
  return if_true;
}

/// The first carry is the condition. If it is batched, the loop runs until all examples are done.
BatchedResults batch_while_loop(const BatchContext& context) {
  const auto& body = context.attribute<Graph>("body");
  const Signature signature(context);
  const auto condition = [&](const Variables& carries) {
    const LocationScope location(context.location);
    return signature.is_batched(0) ? any(carries[0]) : carries[0];
  };
  const auto step = [&](const Variables& carries) {
    const LocationScope location(context.location);
    const BatchedValues arguments = signature.to_values(carries, context.operands);
    if (!signature.is_batched(0))
      return signature.to_variables(context.batch.inline_body(body, arguments));
    return select_examples(carries[0],
                           inline_for_active_examples(context.batch, body, arguments, carries[0]),
                           carries);
  };
  return signature.to_values(while_loop(
      condition, step,
      signature.to_variables(std::span(context.operands).first(context.outputs.size()))));
}

/// Each branch runs if any example takes it.
BatchedResults batch_divergent_cond(const BatchContext& context) {
  if (!std::ranges::all_of(context.outputs, [](const Variable& x) { return x.shape().is_known(); }))
    return {};
  const auto run_branch = [&](std::string_view branch, const Variable& is_taken) {
    const auto compute_results = [&] {
      const LocationScope location(context.location);
      return inline_for_active_examples(context.batch, context.attribute<Graph>(branch),
                                        context.operands, is_taken);
    };
    const auto make_zeros = [&] {
      Variables zeros;
      for (const Variable& output : context.outputs) {
        const Variable zero = is_taken.graph().constant(Tensor::zeros({}, output.dtype()));
        zeros.push_back(context.batch.broadcast({broadcast_to(zero, output.shape()), false}));
      }
      return zeros;
    };
    return cond(any(is_taken), compute_results, make_zeros);
  };
  const Variable& predicate = context.get_variable(0);
  Variables if_true = run_branch("if_true", predicate);
  return select_examples(predicate, std::move(if_true),
                         run_branch("if_false", logical_not(predicate)));
}

BatchedResults batch_cond(const BatchContext& context) {
  if (context.is_batched(0)) return batch_divergent_cond(context);
  const Signature signature(context);
  const auto make_branch = [&](std::string_view branch) {
    return [&, branch] {
      const LocationScope location(context.location);
      return signature.to_variables(
          context.batch.inline_body(context.attribute<Graph>(branch), context.operands));
    };
  };
  return signature.to_values(add_conditional(context.function->name, context.get_variable(0),
                                             make_branch("if_true"), make_branch("if_false")));
}

/// Reverse mode sums the gradient of a shared input over the examples, as for any broadcast.
BatchedResults batch_custom_gradient(const BatchContext& context) {
  const auto& rule = context.attribute<Graph>("rule");
  const Variable value = context.batch.broadcast(context.operands[0]);
  Variables inputs;
  for (std::size_t i = 1; i <= rule.outputs().size(); ++i)
    inputs.push_back(context.get_variable(i));
  return custom_gradient(value, inputs, [&](const Variable& upstream) {
    const LocationScope location(context.location);
    BatchedValues arguments = context.operands;
    // Higher derivatives recognize the value among what the rule reads.
    for (BatchedValue& argument : arguments) {
      if (argument.variable.is(context.get_variable(0))) argument = {value, true};
    }
    arguments[0] = {upstream, true};
    Variables gradients = context.batch.broadcast_all(context.batch.inline_body(rule, arguments));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (!context.is_batched(i + 1) || always_equal(gradients[i].shape(), inputs[i].shape()))
        continue;
      gradients[i] = sum_examples_to(context.batch, gradients[i],
                                     make_size_list(inputs[i], extents(inputs[i], 1)),
                                     context.shape(i + 1).rank());
    }
    return gradients;
  });
}

}  // namespace

void add_control_flow_rules(BatchingRules& rules) {
  rules["scan"] = batch_scan;
  rules["while_loop"] = batch_while_loop;
  rules["cond"] = rules["static_cond"] = batch_cond;
  rules["custom_gradient"] = batch_custom_gradient;
  rules["with_effects"] = [](const BatchContext& context) {
    return BatchedValues(1, {replay(context, context.get_variables())[0], context.is_batched(0)});
  };
  rules["assign"] = rules["track_average"] = [](const BatchContext& context) -> BatchedResults {
    fail(ErrorCode::invalid_argument, static_cast<const Node&>(context),
         ": the new value of a parameter cannot depend on a mapped value");
  };
}

}  // namespace gradgraph::batching
