#include "training/step/optimizer_state.h"

#include "base/fail.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "ops/logic.h"
#include "ops/shaping.h"
#include "ops/state.h"

namespace gradgraph {
namespace {

constexpr std::string_view master_slot = "master_copy";

}  // namespace

OptimizerStateGroups::OptimizerStateGroups(const Graph& graph, const std::string& run_scope)
    : group_prefix_(run_scope.substr(0, run_scope.size() - 1) + ":") {
  add_group(run_scope);
  // In files of version 0.1.0, a group's scope has the form of a run's, and only the step links
  // them.
  if (graph.contains(run_scope + "update")) {
    for (const Variable& state : get_assigned_variables(graph[run_scope + "update"]))
      add_group(get_group_scope(state.name()));
  }
  for (const Variable& state : graph.parameters()) {
    const std::string name = state.name();
    const std::string_view scope = get_group_scope(name);
    if (scope.starts_with(group_prefix_)) add_group(scope);
    Group* const group = find_group(scope);
    if (group == nullptr) continue;
    state_.push_back(state);
    const std::size_t slot_start = name.rfind('/') + 1;
    if (slot_start == scope.size()) continue;
    group->parameter_names.insert(name.substr(scope.size(), slot_start - 1 - scope.size()));
    const std::string_view slot = std::string_view(name).substr(slot_start);
    group->has_optimizer_slots |=
        !is_accumulator(state) && slot != master_slot && slot != average_slot;
  }
}

OptimizerStateGroups::Group* OptimizerStateGroups::find_group(std::string_view scope) {
  const auto found = std::ranges::find(groups_, scope, &Group::scope);
  return found == groups_.end() ? nullptr : &*found;
}

void OptimizerStateGroups::add_group(std::string_view scope) {
  if (scope.empty() || find_group(scope) != nullptr) return;
  const std::string_view suffix = scope.substr(
      scope.starts_with(group_prefix_) ? group_prefix_.size() : optimizer_scope.size());
  groups_.push_back(
      {std::string(scope), std::string(suffix.substr(0, suffix.find_first_of("@:")))});
}

std::string OptimizerStateGroups::get_scope(std::string_view optimizer_name,
                                            const Variable& parameter) const {
  for (const Group& group : groups_) {
    if (group.optimizer_name == optimizer_name && group.parameter_names.contains(parameter.name()))
      return group.scope;
  }
  for (const Group& group : groups_) {
    if (group.optimizer_name == optimizer_name && !group.has_optimizer_slots) return group.scope;
  }
  for (int index = 0;; ++index) {
    std::string scope = absl::StrCat(group_prefix_, optimizer_name, ":", index, "/");
    if (std::ranges::find(groups_, scope, &Group::scope) == groups_.end()) return scope;
  }
}

std::string_view get_group_scope(std::string_view name) {
  if (!name.starts_with(optimizer_scope)) return {};
  return name.substr(0, name.find('/', optimizer_scope.size()) + 1);
}

Variable get_or_add_state(const Graph& graph, const std::string& name, const TensorType& type) {
  if (!graph.contains(name)) {
    return GraphData::of(graph).add({.type = type,
                                     .kind = VariableKind::parameter,
                                     .name = name,
                                     .value = Tensor::zeros(type.shape, type.dtype)});
  }
  Variable state = graph[name];
  // with_float_type may have changed a float's precision.
  const bool has_dtype =
      is_floating(type.dtype) ? is_floating(state.dtype()) : state.dtype() == type.dtype;
  if (state.kind() != VariableKind::parameter || state.shape() != type.shape || !has_dtype)
    fail(ErrorCode::already_exists, "the optimizer needs state of type ", type, " for ", state);
  return state;
}

Variable get_counter(const Graph& graph, const std::string& name) {
  return get_or_add_state(graph, name, {DType::i64, {}});
}

Variable get_slot(const std::string& scope, const Variable& parameter, std::string_view slot,
                  const TensorType& type) {
  return get_or_add_state(parameter.graph(), absl::StrCat(scope, parameter.name(), "/", slot),
                          type);
}

bool is_accumulator(const Variable& state) {
  const std::string name = state.name();
  const std::string_view slot = std::string_view(name).substr(name.rfind('/') + 1);
  return slot == accumulator_slot || slot.starts_with(absl::StrCat(accumulator_slot, ":"));
}

MasterCopy::MasterCopy(const std::string& scope, Variable parameter)
    : parameter_(std::move(parameter)),
      copy_(get_slot(scope, parameter_, master_slot, {DType::f32, parameter_.shape()})) {}

Variable MasterCopy::read() const {
  return where(cast(copy_, parameter_.dtype()) == parameter_, copy_, cast(parameter_, DType::f32));
}

Variables MasterCopy::write(const Variable& value) const {
  return {assign(copy_, value), assign(parameter_, cast(value, parameter_.dtype()))};
}

Variable check_assigned_value(const Variable& assignment) {
  const Variables inputs = assignment.producer().value_or(Node()).inputs;
  return check_finite(inputs.at(1), absl::StrCat("the updated value of '", inputs[0].name(), "'"));
}

Variables get_assigned_variables(const Variable& update) {
  Variables assigned;
  for (const Variable& effect : update.producer().value_or(Node()).inputs) {
    const std::optional<Node> node = effect.producer();
    if (node && node->function->name == "assign") assigned.push_back(node->inputs[0]);
  }
  return assigned;
}

Variables get_updated_weights(const Variable& update) {
  Variables weights = get_assigned_variables(update);
  std::erase_if(weights, [](const Variable& x) { return !get_group_scope(x.name()).empty(); });
  std::ranges::sort(weights, {}, &Variable::index);
  return weights;
}

}  // namespace gradgraph
