#include "training/step/saved_step.h"

#include <array>

#include "base/fail.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "graph/structural_equality.h"
#include "graph/transient.h"
#include "training/step/optimizer_state.h"

namespace gradgraph {
namespace {

std::string_view get_trainer_name(std::string_view scope) {
  const std::size_t separator = scope.find('@');
  if (separator == std::string_view::npos) return {};
  return scope.substr(separator + 1, scope.rfind(':') - separator - 1);
}

/// The scopes of all runs. Under each trainer name, the latest comes first.
std::vector<std::string> list_run_scopes(const Graph& graph) {
  std::vector<std::string> scopes;
  for (const auto& [name, index] : GraphData::of(graph).names) {
    const std::string_view scope = get_group_scope(name);
    if (!scope.empty() && name.substr(scope.size()) == "update") scopes.emplace_back(scope);
  }
  std::ranges::sort(scopes, std::greater(), [&](const std::string& scope) {
    return std::pair(graph.contains(scope + "latest"), graph[scope + "update"].index());
  });
  return scopes;
}

Variable get_first_input(const Variable& variable, std::string_view op, const std::string& scope) {
  const std::optional<Node> node = variable.producer();
  if (!node || node->function->name != op)
    fail(ErrorCode::damaged_file, "'", scope, "update' is not a training step");
  return node->inputs[0];
}

Variable get_checked_loss(const TrainingStep& step) {
  return get_first_input(step.update.fast, "with_effects", step.scope);
}

/// Whether `with_float_type` has cast the whole step to f16 or bf16, which rounds the optimizer's
/// state and constants too much to continue.
bool is_narrowed(const TrainingStep& step) {
  return std::ranges::none_of(dependencies({step.update.fast}), [](const Variable& variable) {
    return is_floating(variable.dtype()) && !is_narrow_float(variable.dtype());
  });
}

/// Moves an existing name to `variable`, or removes it if that is undefined. It does not allocate.
void move_name(GraphData& graph, const std::string& name, const Variable& variable) {
  const auto entry = graph.names.find(name);
  if (entry == graph.names.end() || entry->second == variable.index()) return;
  std::string moved = std::exchange(graph.variables[entry->second].name, {});
  if (!variable.defined()) return static_cast<void>(graph.names.erase(entry));
  GraphData::get_data(variable).name = std::move(moved);
  entry->second = variable.index();
}

/// The variables of a step, with those that its gradient rules added but did not use.
Variables get_step_variables(const TrainingStep& step) {
  Variables roots{step.loss, step.update.fast, step.update.checked};
  if (step.accumulate.fast.defined())
    roots.insert(roots.end(), {step.accumulate.fast, step.accumulate.checked});
  Variables variables = dependencies(roots);
  for (int index = get_checked_loss(step).index(); index < step.update.fast.index(); ++index)
    variables.push_back(GraphData::of(step.loss).variable(index));
  return variables;
}

}  // namespace

std::string find_run_scope(const RunKey& key) {
  const Graph graph = key.loss.graph();
  const std::string prefix =
      absl::StrCat(optimizer_scope, key.optimizer_name, key.trainer_name.empty() ? "" : "@",
                   key.trainer_name, ":");
  const std::vector<std::string> scopes = list_run_scopes(graph);
  // The oldest files hold the optimizer's state but no step.
  if (scopes.empty()) return prefix + "0/";
  for (const std::string& scope : scopes) {
    if (!scope.starts_with(prefix)) continue;
    const TrainingStep step = get_training_step(graph, scope);
    if (std::ranges::equal(get_updated_weights(step.update.fast), key.parameters, &Variable::is) &&
        is_structurally_equal(step.loss, key.loss) && !is_narrowed(step)) {
      return scope;
    }
  }
  for (int index = 0;; ++index) {
    std::string scope = absl::StrCat(prefix, index, "/");
    if (!graph.contains(scope + "step")) return scope;
  }
}

void store_training_step(const TrainingStep& step) {
  const Graph graph = step.loss.graph();
  const auto unless_fast = [](const StepFetch& fetch) {
    return fetch.checked.is(fetch.fast) ? Variable() : fetch.checked;
  };
  const std::string& scope = step.scope;
  const std::array<std::pair<std::string, Variable>, 7> parts{{
      {scope + "loss", step.loss},
      {scope + "update", step.update.fast},
      {scope + "checked_update", unless_fast(step.update)},
      {scope + "accumulate", step.accumulate.fast},
      {scope + "checked_accumulate", unless_fast(step.accumulate)},
      {scope + "rate", step.rate},
      {scope + "latest", graph.contains(scope + "latest") ? get_checked_loss(step) : Variable()},
  }};
  const Variables replaced = graph.contains(scope + "update")
                                 ? get_step_variables(get_training_step(graph, scope))
                                 : Variables();
  for (const auto& [name, variable] : parts) {
    if (variable.defined() && !graph.contains(name)) rename(variable, name);
  }
  for (const auto& [name, variable] : parts) move_name(GraphData::of(graph), name, variable);
  mark_transient(replaced);
}

void mark_as_latest(const TrainingStep& step) {
  const Graph graph = step.loss.graph();
  rename(get_checked_loss(step), step.scope + "latest");
  for (const std::string& scope : list_run_scopes(graph)) {
    if (scope != step.scope && get_trainer_name(scope) == get_trainer_name(step.scope))
      move_name(GraphData::of(graph), scope + "latest", {});
  }
}

TrainingStep get_training_step(const Graph& graph, const std::string& scope) {
  const auto find = [&](const std::string& name, const Variable& fallback = {}) {
    return graph.contains(scope + name) ? graph[scope + name] : fallback;
  };
  const auto find_fetch = [&](const std::string& name) {
    return StepFetch{find(name), find("checked_" + name, find(name))};
  };
  TrainingStep step{.scope = scope,
                    .update = find_fetch("update"),
                    .accumulate = find_fetch("accumulate"),
                    .rate = find("rate")};
  step.rewritten_loss = get_first_input(get_checked_loss(step), "check_finite", scope);
  step.loss = find("loss", step.rewritten_loss);
  step.steps = get_counter(graph, scope + "step");
  step.epochs = get_counter(graph, scope + "epoch");
  if (step.accumulate.fast.defined()) {
    step.pending = get_counter(graph, scope + "pending");
    step.batches_per_update =
        get_counter(graph, scope + "batches_per_update").value().item<std::int64_t>();
  }
  return step;
}

TrainingStep find_latest_training_step(const Graph& graph, std::string_view trainer_name) {
  for (const std::string& scope : list_run_scopes(graph)) {
    if (get_trainer_name(scope) != trainer_name) continue;
    TrainingStep step = get_training_step(graph, scope);
    if (!is_narrowed(step)) return step;
    fail(ErrorCode::invalid_argument, "the run in '", scope, "' cannot be resumed, since ",
         "with_float_type has cast it to ", step.loss.dtype(),
         ": make a trainer from the loss and an optimizer");
  }
  fail(ErrorCode::not_found, "the graph holds no trainer ",
       trainer_name.empty() ? "without a name" : absl::StrCat("named '", trainer_name, "'"),
       " to resume: make one from the loss and an optimizer");
}

}  // namespace gradgraph
