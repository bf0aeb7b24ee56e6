#include "graph/rebuild.h"

#include <numeric>

#include "base/fail.h"
#include "base/memory.h"
#include "graph/editing.h"
#include "graph/graph_data.h"

namespace gradgraph {
namespace {

/// Copies a graph in topological order, reading each replaced variable's replacement instead.
/// Variables and nodes are identified by their indices in the source.
class GraphRebuilder {
 public:
  GraphRebuilder(GraphData& source, const RebuildOptions& options)
      : source_(source),
        options_(options),
        target_(source.seed),
        replacements_(source.variables.size()),
        copies_(source.variables.size()),
        is_on_stack_(source.variables.size()) {
    std::iota(replacements_.begin(), replacements_.end(), 0);
  }

  void add_replacement(const Variable& variable, const Variable& replacement) {
    for (const Variable& operand : {variable, replacement}) {
      if (&GraphData::of(operand) != &source_)
        fail(ErrorCode::invalid_argument, operand, " belongs to another graph than the others");
    }
    // Functions such as `mean` have built their ops for the static shape that they were given.
    const bool has_same_dtype = variable.dtype() == replacement.dtype();
    if (!has_same_dtype || !compatible(variable.shape(), replacement.shape())) {
      fail(has_same_dtype ? ErrorCode::shape_mismatch : ErrorCode::dtype_mismatch,
           "cannot replace ", variable, " with ", replacement, ": their types differ");
    }
    if (is_replaced(variable.index()))
      fail(ErrorCode::invalid_argument, variable, " has two replacements");
    replacements_[variable.index()] = replacement.index();
    record_kept_uses(variable.index(), replacement.index());
  }

  Graph build_graph() {
    const std::vector<int> roots = find_roots();
    const std::vector<bool> is_needed = find_needed_variables(roots);
    const absl::ReaderMutexLock lock(source_.parameters.get_mutex());
    // The order of the placeholders is that of a model's inputs, so no replacement may change it.
    for (const bool copies_placeholders : {true, false}) {
      for (int index = 0; index < std::ssize(is_needed); ++index) {
        const bool is_placeholder = source_.variables[index].kind == VariableKind::placeholder;
        if (is_needed[index] && is_placeholder == copies_placeholders) copy_with_inputs(index);
      }
    }
    copy_names(roots, is_needed);
    Variables outputs;
    for (const int index : source_.outputs) outputs.push_back(get_copy_of_output(index));
    target_.set_outputs(outputs);
    return target_;
  }

 private:
  bool is_replaced(int index) const { return replacements_[index] != index; }
  bool is_leaf(int index) const { return source_.variables[index].node < 0; }

  /// Finds the nodes that compute `replacement` from `variable`.
  void record_kept_uses(int variable, int replacement) {
    HashSet<int> visited_nodes;
    for (std::vector<int> pending{replacement}; !pending.empty();) {
      const int index = pending.back();
      pending.pop_back();
      const int node = source_.variables[index].node;
      if (index <= variable || node < 0 || !visited_nodes.insert(node).second) continue;
      for (const int input : source_.nodes[node].inputs) {
        if (input == variable) kept_uses_.emplace(node, variable);
        pending.push_back(input);
      }
    }
  }

  /// The inputs that the copy of the variable's node reads. Empty for a leaf.
  std::vector<int> get_inputs(int index) const {
    std::vector<int> inputs;
    const int node = source_.variables[index].node;
    if (node < 0) return inputs;
    for (const int input : source_.nodes[node].inputs)
      inputs.push_back(kept_uses_.contains(std::pair(node, input)) ? input : replacements_[input]);
    return inputs;
  }

  /// The variables that users can still refer to, before replacement.
  std::vector<int> find_roots() {
    std::vector<bool> is_omitted(source_.variables.size());
    for (const Variable& variable : options_.omitted) is_omitted[variable.index()] = true;
    std::vector<int> roots;
    for (int index = 0; index < std::ssize(is_omitted); ++index) {
      const VariableData& variable = source_.variables[index];
      const bool is_accessible = !variable.name.empty() ||
                                 variable.kind == VariableKind::placeholder ||
                                 variable.kind == VariableKind::parameter;
      if (is_accessible && !is_omitted[index] && !(is_leaf(index) && is_replaced(index)) &&
          !is_optimizer_state(source_.variable(index)))
        roots.push_back(index);
    }
    roots.insert(roots.end(), source_.outputs.begin(), source_.outputs.end());
    return roots;
  }

  std::vector<bool> find_needed_variables(const std::vector<int>& roots) const {
    std::vector<bool> is_needed(source_.variables.size());
    HashSet<int> visited_nodes;
    std::vector<int> pending;
    for (const int root : roots) pending.push_back(replacements_[root]);
    while (!pending.empty()) {
      const int index = pending.back();
      pending.pop_back();
      is_needed[index] = true;
      if (visited_nodes.insert(source_.variables[index].node).second)
        std::ranges::copy(get_inputs(index), std::back_inserter(pending));
    }
    return is_needed;
  }

  /// A depth-first search, since a replacement can come after the ops that now read it.
  void copy_with_inputs(int root) {
    for (std::vector<int> stack{root}; !stack.empty();) {
      const int index = stack.back();
      if (copies_[index].defined()) {
        stack.pop_back();
        continue;
      }
      const std::vector<int> inputs = get_inputs(index);
      if (is_on_stack_[index]) {
        copy_variable(index, inputs);
        continue;
      }
      is_on_stack_[index] = true;
      for (const int input : inputs) {
        if (copies_[input].defined()) continue;
        if (is_on_stack_[input]) {
          fail(ErrorCode::invalid_argument, "the replacements form a cycle through ",
               source_.variable(input));
        }
        stack.push_back(input);
      }
    }
  }

  void copy_variable(int index, const std::vector<int>& inputs) {
    if (is_leaf(index)) {
      VariableData leaf = source_.variables[index];
      if (leaf.kind == VariableKind::parameter) {
        const Variable parameter = source_.variable(index);
        const Tensor& value = read_stored_value(parameter);
        leaf.value = options_.moves_parameters ? value : value.clone();
      }
      copies_[index] = GraphData::of(target_).add(std::move(leaf));
      return;
    }
    const Node node = source_.node(source_.variables[index].node);
    Variables arguments;
    for (const int input : inputs) arguments.push_back(copies_[input]);
    std::ranges::copy(replay(node, arguments), copies_.begin() + node.outputs[0].index());
  }

  /// Leaves have their names already. A replacement keeps its own name in preference to the one
  /// that it inherits, for which `named` then adds an identity.
  void copy_names(const std::vector<int>& roots, const std::vector<bool>& is_needed) {
    const auto has_op_name = [&](int index) {
      return !is_leaf(index) && !source_.variables[index].name.empty();
    };
    for (int index = 0; index < std::ssize(is_needed); ++index) {
      if (is_needed[index] && has_op_name(index) && !is_replaced(index))
        copies_[index].named(source_.variables[index].name);
    }
    for (const int index : roots) {
      const std::string& name = source_.variables[index].name;
      if (has_op_name(index) && !target_.contains(name)) copies_[replacements_[index]].named(name);
    }
  }

  Variable get_copy_of_output(int index) const {
    const std::string& name = source_.variables[index].name;
    return is_leaf(index) || name.empty() ? copies_[replacements_[index]] : target_[name];
  }

  GraphData& source_;
  const RebuildOptions& options_;
  Graph target_;
  /// A variable that is not replaced has its own index.
  std::vector<int> replacements_;
  /// Each node that still reads a replaced variable, with that variable.
  HashSet<std::pair<int, int>> kept_uses_;
  Variables copies_;
  /// Set once a variable's inputs have been pushed.
  std::vector<bool> is_on_stack_;
};

}  // namespace

bool is_optimizer_state(const Variable& variable) {
  const VariableData& data = GraphData::get_data(variable);
  return !data.trainable && data.name.starts_with(optimizer_scope);
}

bool is_last_handle(const Graph& graph) {
  return GraphData::of(graph).weak_from_this().use_count() == 1;
}

Graph rebuild_graph(const Graph& graph, ListView<Replacement> replacements,
                    const RebuildOptions& options) try {
  GraphData& source = GraphData::of(graph);
  if (source.parent || source.open_body != nullptr)
    fail(ErrorCode::invalid_argument, "cannot replace uses inside a loop's body or a branch");
  GraphRebuilder rebuilder(source, options);
  for (const auto& [variable, replacement] : replacements)
    rebuilder.add_replacement(variable, replacement);
  return rebuilder.build_graph();
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

Graph replace_uses(ListView<Replacement> replacements) {
  if (replacements.empty())
    fail(ErrorCode::invalid_argument, "replace_uses needs at least one replacement");
  return rebuild_graph(replacements[0].variable.graph(), replacements, {});
}

Graph replace_uses(const Variable& variable, const Variable& replacement) {
  return replace_uses({Replacement{variable, replacement}});
}

}  // namespace gradgraph
