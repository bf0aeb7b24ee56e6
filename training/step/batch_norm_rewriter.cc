#include "training/step/batch_norm_rewriter.h"

#include <absl/strings/str_cat.h>

#include <map>

#include "graph/differential_function.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "ops/arithmetic.h"
#include "ops/batch_norm_parts.h"
#include "ops/shaping.h"
#include "ops/state.h"
#include "training/step/optimizer_state.h"

namespace gradgraph {
namespace {

// The inputs of a `batch_norm` node.
constexpr int scale_input = 1;
constexpr int offset_input = 2;
constexpr int running_mean_input = 3;

bool has_running_statistics(const Node& node) {
  return node.function->name == "batch_norm" && node.inputs.size() > running_mean_input;
}

bool is_assignment(const Node& node) {
  return node.function->name == "assign" || node.function->name == "track_average";
}

/// Looks through a cast, which an imported model may have on each weight.
Variable remove_cast(const Variable& x) {
  const std::optional<Node> node = x.producer();
  return node && (node->function->name == "cast" || node->function->name == "identity")
             ? node->inputs[0]
             : x;
}

}  // namespace

BatchNormRewriter BatchNormRewriter::for_loss(ListView<Variable> parameters) {
  HashSet<int> trained;
  for (const Variable& parameter : parameters) trained.insert(parameter.index());
  return {false, std::move(trained)};
}

BatchNormRewriter BatchNormRewriter::for_metrics(const Variable& rewritten_loss) {
  HashSet<int> tracked;
  for (const Variable& variable : dependencies({rewritten_loss})) {
    const std::optional<Node> node = variable.producer();
    if (node && has_running_statistics(*node))
      tracked.insert(node->inputs[running_mean_input].index());
    if (node && is_assignment(*node)) tracked.insert(node->inputs[0].index());
  }
  return {true, std::move(tracked)};
}

Variable BatchNormRewriter::rewrite(const Variable& variable) {
  if (!replacements_.contains(variable.index())) {
    for (const Variable& original : dependencies({variable})) {
      if (replacements_.contains(original.index())) continue;
      if (const std::optional<Node> node = original.producer()) {
        const Variables outputs = rewrite_node(*node);
        for (std::size_t i = 0; i < outputs.size(); ++i)
          replacements_[node->outputs[i].index()] = outputs[i];
      }
      replacements_.try_emplace(original.index(), original);
    }
  }
  return replacements_.at(variable.index());
}

Variables BatchNormRewriter::rewrite_node(Node node) {
  bool has_new_input = false;
  for (Variable& input : node.inputs) {
    const Variable& replacement = replacements_.at(input.index());
    has_new_input |= !replacement.is(input);
    input = replacement;
  }
  const LocationScope location(node.location);
  if (has_running_statistics(node)) {
    if (is_frozen(node, node.inputs[running_mean_input]))
      return {normalize_with_running_statistics(node)};
    const bool is_narrow = is_narrow_float(node.dtype(0));
    if (is_narrow && !is_for_metrics_) narrow_batch_norms_.push_back(node);
    if (is_narrow || (is_for_metrics_ && has_new_input))
      return replay(node, std::span(node.inputs).first(running_mean_input));
  }
  // An imported batch norm that always uses the batch's statistics tracks them as effects.
  if (node.function->name == "with_effects" && node.inputs.size() == 2) {
    const std::optional<Node> layer = node.inputs[0].producer();
    const std::optional<Node> effect = node.inputs[1].producer();
    if (layer && layer->function->name == "batch_norm" && effect &&
        effect->function->name == "track_average" && is_frozen(*layer, effect->inputs[0])) {
      return {node.inputs[0]};
    }
  }
  if (is_for_metrics_ && has_new_input && is_assignment(node)) return {node.inputs[1]};
  return has_new_input ? replay(node, node.inputs) : Variables();
}

bool BatchNormRewriter::is_frozen(const Node& batch_norm, const Variable& statistic) const {
  if (is_for_metrics_) return !updated_.contains(statistic.index());
  bool has_parameter = false;
  for (const int input : {scale_input, offset_input}) {
    const Variable value = remove_cast(batch_norm.inputs[input]);
    if (value.kind() == VariableKind::constant || GraphData::get_data(value).is_buffer) continue;
    if (value.kind() != VariableKind::parameter || updated_.contains(value.index())) return false;
    has_parameter = true;
  }
  return has_parameter;
}

Variables BatchNormRewriter::build_statistic_updates(const std::string& scope) const {
  // A layer that is applied several times updates its statistics in turn.
  std::map<int, std::pair<MasterCopy, Variable>> averages;
  for (const Node& node : narrow_batch_norms_) {
    const auto rate = node.attribute<double>("update_rate");
    for (int input = running_mean_input;
         const Variable& measured : compute_batch_statistics(node)) {
      const Variable& statistic = node.inputs[input++];
      auto found = averages.find(statistic.index());
      if (found == averages.end()) {
        const MasterCopy master(scope, statistic);
        found = averages.try_emplace(statistic.index(), master, master.read()).first;
      }
      Variable& average = found->second.second;
      average = (1 - rate) * average + rate * cast(measured, DType::f32);
    }
  }
  Variables effects;
  for (const auto& [index, entry] : averages) {
    const auto& [master, average] = entry;
    const Variables assignments = master.write(average);
    effects.insert(effects.end(), assignments.begin(), assignments.end());
    effects.push_back(check_assigned_value(assignments.back()));
  }
  return effects;
}

}  // namespace gradgraph
