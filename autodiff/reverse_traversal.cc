#include "autodiff/reverse_traversal.h"

#include <ranges>

#include "base/fail.h"
#include "base/memory.h"
#include "graph/graph_data.h"
#include "ops/arithmetic.h"
#include "ops/shaping.h"

namespace gradgraph {
namespace {

/// One reverse traversal of the variables from `first` to `last`. It prunes, accumulates and undoes
/// broadcasting, so that no rule has to.
class ReverseTraversal {
 public:
  ReverseTraversal(GraphData& graph, ListView<Variable> with_respect_to, int first, int last)
      : graph_(graph),
        first_(first),
        is_dependent_(last - first + 1),
        gradients_(is_dependent_.size()) {
    for (const Variable& variable : with_respect_to)
      is_dependent_[variable.index() - first_] = true;
    for (int index = first; index <= last; ++index) {
      const VariableData& variable = graph.variables[index];
      if (variable.node < 0 || !is_floating(variable.type.dtype)) continue;
      const NodeData& node = graph.nodes[variable.node];
      const bool is_listed = !nodes_.empty() && nodes_.back() == variable.node;
      if (!is_listed &&
          std::ranges::none_of(node.inputs, [&](int input) { return is_dependent(input); }))
        continue;
      is_dependent_[index - first_] = true;
      if (!is_listed) nodes_.push_back(variable.node);
    }
  }

  void accumulate(const Variable& variable, const Variable& gradient) {
    if (!gradient.defined() || &GraphData::of(variable) != &graph_ ||
        !is_dependent(variable.index()))
      return;
    const Variable term = sum_like(gradient, variable);
    Variable& total = gradients_[variable.index() - first_];
    total = total.defined() ? total + term : term;
  }

  void run() {
    for (const int node : std::views::reverse(nodes_)) visit(node);
  }

  Variable get_gradient(int index) const {
    return is_in_range(index) ? gradients_[index - first_] : Variable();
  }

 private:
  bool is_in_range(int index) const {
    return index >= first_ && index - first_ < std::ssize(is_dependent_);
  }
  bool is_dependent(int index) const { return is_in_range(index) && is_dependent_[index - first_]; }

  void visit(int index) {
    DiffContext context{graph_.node(index), {}, {}, differentiate};
    for (const Variable& output : context.outputs)
      context.upstreams.push_back(get_gradient(output.index()));
    if (std::ranges::none_of(context.upstreams, &Variable::defined)) return;
    for (const Variable& input : context.inputs)
      context.wanted.push_back(is_dependent(input.index()));

    const DifferentialFunction& function = *context.function;
    if (!function.do_diff && !function.decompose) {
      fail(ErrorCode::not_differentiable, static_cast<const Node&>(context), " has no gradient");
    }
    const LocationScope location(context.location);
    const Variables found = function.do_diff ? function.do_diff(context)
                                             : differentiate_through(context, function.decompose);
    for (std::size_t i = 0; i < std::min(found.size(), context.inputs.size()); ++i)
      accumulate(context.inputs[i], found[i]);
  }

  GraphData& graph_;
  int first_;
  std::vector<bool> is_dependent_;
  Variables gradients_;
  std::vector<int> nodes_;
};

}  // namespace

Variables differentiate(ListView<Variable> outputs, ListView<Variable> upstreams,
                        ListView<Variable> with_respect_to) try {
  if (with_respect_to.empty()) return {};
  GraphData& graph = GraphData::of(with_respect_to[0]);
  const auto [first, last_target] = std::ranges::minmax(with_respect_to, {}, &Variable::index);
  int last = last_target.index();
  for (const Variable& output : outputs) {
    if (&GraphData::of(output) == &graph) last = std::max(last, output.index());
  }
  ReverseTraversal traversal(graph, with_respect_to, first.index(), last);
  for (std::size_t i = 0; i < outputs.size(); ++i) traversal.accumulate(outputs[i], upstreams[i]);
  traversal.run();
  Variables found;
  for (const Variable& variable : with_respect_to)
    found.push_back(traversal.get_gradient(variable.index()));
  return found;
} catch (const std::bad_alloc&) {
  fail_out_of_memory();
}

}  // namespace gradgraph
