// The search walks back from the failed check through values that are not finite. Taking the first
// such value in the graph instead would report a mask of -inf, or a branch that `where` discards.

#include "training/step/non_finite.h"

#include "base/fail.h"
#include "base/hash_map.h"
#include "graph/clone_mapping.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "ops/logic.h"
#include "ops/reduction.h"

namespace gradgraph {
namespace {

/// In order of severity.
enum class Finiteness : std::uint8_t { finite, infinite, nan };

class NonFiniteSearch {
 public:
  /// Examines the values that `root` checks, and in inference mode `root` itself.
  NonFiniteSearch(const Variable& root, ListView<Feed> feeds, const ExecutorOptions& options,
                  Mode mode)
      : clone_(root.graph().clone()), mode_(mode) {
    GraphData& graph = GraphData::of(clone_);
    for (const Variable& variable : dependencies({map_to_clone(clone_, root)})) {
      const std::optional<Node> node = variable.producer();
      if (!node || node->function->name != "check_finite") continue;
      checked_.push_back(node->inputs[0]);
      NodeData& check = graph.nodes[GraphData::get_data(variable).node];
      check.function = &get_identity_function();
      check.attributes.clear();
    }
    if (mode == Mode::inference) checked_.push_back(map_to_clone(clone_, root));
    classify_values(dependencies(checked_), map_to_clone(clone_, feeds), options);
  }

  std::string explain(int loss_index) const {
    const auto failed = std::ranges::find_if(checked_, [&](const Variable& value) {
      return get_finiteness(value) != Finiteness::finite;
    });
    if (failed == checked_.end()) return "";
    Variable origin = *failed;
    std::optional<Node> consumer;
    // A check that selects NaN to report another problem says so in its own message.
    bool is_guard = true;
    while (const std::optional<Node> node = origin.producer()) {
      const Variable input = find_worst_input(*node);
      is_guard &= node->function->name == "where" || node->function->name == "if_training";
      if (!input.defined()) {
        if (is_guard) return "";
        return absl::StrCat(
            describe(origin), " first came from ", *node,
            origin.index() > loss_index ? ", in the backward pass or the update" : "");
      }
      consumer = node;
      origin = input;
    }
    return absl::StrCat(
        describe(origin), " was in ",
        origin.kind() == VariableKind::placeholder ? "what was fed to " : "the value of ", origin,
        consumer ? absl::StrCat(", and first reached ", *consumer) : "");
  }

 private:
  void classify_values(Variables variables, const Feeds& feeds, const ExecutorOptions& options) {
    std::erase_if(variables, [](const Variable& v) { return !is_floating(v.dtype()); });
    Variables tests;
    for (const Variable& variable : variables)
      tests.insert(tests.end(), {any(is_nan(variable)), all(is_finite(variable))});
    const std::vector<Tensor> results =
        Executor(clone_, options).run(tests, feeds, {.mode = mode_});
    for (std::size_t i = 0; i < variables.size(); ++i) {
      if (results[2 * i + 1].item<bool>()) continue;
      finiteness_[variables[i].index()] =
          results[2 * i].item<bool>() ? Finiteness::nan : Finiteness::infinite;
    }
  }

  Finiteness get_finiteness(const Variable& variable) const {
    const auto found = finiteness_.find(variable.index());
    return found == finiteness_.end() ? Finiteness::finite : found->second;
  }

  /// Undefined if the node itself is the origin. Infinite constants, and those that `where`
  /// selects, are assumed to be intentional.
  Variable find_worst_input(const Node& node) const {
    Variable worst;
    Finiteness worst_finiteness = Finiteness::finite;
    for (const Variable& input : node.inputs) {
      const Finiteness finiteness = get_finiteness(input);
      if (input.kind() == VariableKind::constant &&
          (finiteness == Finiteness::infinite || node.function->name == "where"))
        continue;
      if (finiteness <= worst_finiteness) continue;
      worst = input;
      worst_finiteness = finiteness;
    }
    return worst;
  }

  std::string_view describe(const Variable& variable) const {
    return get_finiteness(variable) == Finiteness::nan ? "A NaN" : "An infinity";
  }

  Graph clone_;
  Mode mode_;
  Variables checked_;
  HashMap<int, Finiteness> finiteness_;
};

}  // namespace

std::string explain_non_finite(const Variable& root, const Variable& loss, ListView<Feed> feeds,
                               const ExecutorOptions& options, Mode mode) {
  ExecutorOptions local_options = options;
  local_options.ranks = nullptr;  // Each rank has the whole batch.
  try {
    const std::string origin =
        NonFiniteSearch(root, feeds, local_options, mode).explain(loss.index());
    return origin.empty() ? origin : ". " + origin;
  } catch (const Error&) {
    return "";  // The run's own error is more useful than one from the search, such as out of
                // memory.
  }
}

}  // namespace gradgraph
