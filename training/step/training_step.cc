#include "training/step/training_step.h"

#include "autodiff/gradients.h"
#include "base/hash_map.h"
#include "graph/ambiguity.h"
#include "graph/differential_function.h"
#include "graph/editing.h"
#include "graph/graph_transaction.h"
#include "graph/structural_equality.h"
#include "graph/transient.h"
#include "ops/arithmetic.h"
#include "ops/batch_norm_parts.h"
#include "ops/check_magnitude.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/shaping.h"
#include "ops/state.h"
#include "training/step/accumulation.h"
#include "training/step/batch_norm_rewriter.h"
#include "training/step/weight_average.h"
#include "training/validation.h"

namespace gradgraph {
namespace {

/// The checks of the two forms of a `StepFetch`, besides those of the assigned values.
struct Checks {
  Variables fast;
  Variables exact;
};

void append(Variables& list, ListView<Variable> more) {
  list.insert(list.end(), more.begin(), more.end());
}

Variable add_losses(const Variable& first, ListView<Variable> others) {
  require_one_number("the loss", first);
  Variable total = first;
  for (const Variable& other : others) {
    require_one_number("the loss", other);
    total += other;
  }
  return total;
}

HashMap<int, const ParameterGroup*> map_parameters_to_groups(const Graph& graph,
                                                             const TrainerOptions& options) {
  HashMap<int, const ParameterGroup*> groups;
  for (const ParameterGroup& group : options.groups) {
    require_range("a group's rate factor", group.rate_factor);
    for (const Variable& parameter : group.parameters) {
      if (parameter.graph() != graph || parameter.kind() != VariableKind::parameter)
        fail(ErrorCode::invalid_argument, parameter, " is not a parameter of the loss's graph");
      if (!groups.try_emplace(parameter.index(), &group).second)
        fail(ErrorCode::invalid_argument, parameter, " is in two groups");
    }
  }
  return groups;
}

/// Fills in the parts' gradients. Returns the parameters that have one, in the same order.
Variables differentiate_parts(std::vector<LossPart>& parts, ListView<Variable> parameters) {
  std::vector<Variables> gradients;
  gradients.reserve(parts.size());
  for (const LossPart& part : parts)
    gradients.push_back(gradients_where_used(part.loss, parameters));
  Variables used;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (std::ranges::none_of(gradients, [&](const Variables& each) { return each[i].defined(); }))
      continue;
    used.push_back(parameters[i]);
    for (std::size_t part = 0; part < parts.size(); ++part) {
      const Variable& gradient = gradients[part][i];
      const bool is_narrow = gradient.defined() && is_narrow_float(gradient.dtype());
      parts[part].gradients.push_back(is_narrow ? cast(gradient, DType::f32) : gradient);
    }
  }
  return used;
}

std::vector<ParameterUpdate> resolve_settings(const Variables& parameters,
                                              const Optimizer& optimizer,
                                              const TrainerOptions& options) {
  const auto groups = map_parameters_to_groups(parameters[0].graph(), options);
  std::vector<ParameterUpdate> entries;
  for (const Variable& parameter : parameters) {
    ParameterUpdate& entry = entries.emplace_back(parameter, &optimizer, options.regularization);
    if (const auto found = groups.find(parameter.index()); found != groups.end()) {
      const ParameterGroup& group = *found->second;
      if (group.optimizer) entry.optimizer = &*group.optimizer;
      entry.regularization = group.regularization.value_or(options.regularization);
      entry.rate_factor = group.rate_factor;
    }
    if (entry.optimizer->name.find_first_of("/:@") != std::string::npos ||
        options.name.find_first_of("/:") != std::string::npos) {
      fail(ErrorCode::invalid_argument, "an optimizer name cannot contain '/', ':' or '@', and a ",
           "trainer name cannot contain '/' or ':'; got '", entry.optimizer->name, "' and '",
           options.name, "'");
    }
  }
  return entries;
}

/// The trainer's optimizer, unless groups replace it for every parameter.
std::string_view get_run_optimizer_name(const std::vector<ParameterUpdate>& entries,
                                        const Optimizer& optimizer) {
  const bool is_used = std::ranges::any_of(entries, [&](const ParameterUpdate& entry) {
    return entry.optimizer->name == optimizer.name;
  });
  return is_used ? optimizer.name : entries[0].optimizer->name;
}

/// Checks for forward values that would train wrongly while the loss stays finite.
Checks check_forward_values(const Variable& loss) {
  constexpr double label_radius = 0.501;  // From 0.5, with a margin for rounding.
  Checks checks;
  for (const Variable& variable : dependencies({loss})) {
    const std::optional<Node> node = variable.producer();
    if (!node) continue;
    const std::string& op = node->function->name;
    Variable check;
    if (op == "track_average") {
      check = check_finite(node->inputs[1],
                           absl::StrCat("the value tracked in '", node->inputs[0].name(), "'"));
    } else if (op == "batch_norm" && node->inputs.size() == 3 &&
               may_have_one_value_per_channel(*node)) {
      check = check_value_count(*node);  // With running statistics, the op does this itself.
    }
    if (check.defined()) {
      checks.fast.push_back(check);
      checks.exact.push_back(check);
    }
    // Only without weights, since an example of weight 0 may have any label.
    const std::optional<Node> reduced =
        op == "mean" || op == "sum" ? node->inputs[0].producer() : std::nullopt;
    if (reduced && reduced->function->name == "sigmoid_cross_entropy") {
      constexpr std::string_view what = "a label of sigmoid_cross_entropy is outside [0, 1], or";
      const Variable centered = reduced->inputs[1] - 0.5;
      checks.fast.push_back(check_magnitude(centered, label_radius, what));
      checks.exact.push_back(
          check_finite(where(abs(centered) >= label_radius, std::nan(""), 0), what));
    }
  }
  return checks;
}

void check_gradients_finite(const std::vector<LossPart>& parts, const Variables& parameters,
                            Checks& checks) {
  for (const LossPart& part : parts) {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const Variable& gradient = part.gradients[i];
      if (!gradient.defined()) continue;
      const std::string what = absl::StrCat("the gradient of '", parameters[i].name(), "'");
      checks.fast.push_back(check_magnitude(gradient, get_safe_magnitude(gradient.dtype()),
                                            what + " is too large, or"));
      checks.exact.push_back(check_finite(gradient, what));
    }
  }
}

void require_positive(std::string_view what, double value) {
  if (!std::isfinite(value) || value <= 0)
    fail(ErrorCode::invalid_argument, what, " must be above 0 and finite, not ", value);
}

void clip_by_value(std::vector<ParameterUpdate>& entries, double limit) {
  require_positive("clip_value", limit);
  for (ParameterUpdate& entry : entries) entry.gradient = clip(entry.gradient, -limit, limit);
}

/// The joint Euclidean norm, in f64. Squares of f32 cannot overflow or underflow there.
Variable compute_gradient_norm(const std::vector<ParameterUpdate>& entries) {
  Variables squared_norms;
  Variables norms;
  for (const ParameterUpdate& entry : entries) {
    if (entry.gradient.dtype() == DType::f64) {
      norms.push_back(norm(entry.gradient));
    } else {
      squared_norms.push_back(sum(square(cast(entry.gradient, DType::f64))));
    }
  }
  if (!squared_norms.empty()) norms.push_back(sqrt(add_n(squared_norms)));
  return norms.size() == 1 ? norms[0] : norm(stack(norms));
}

void clip_by_joint_norm(std::vector<ParameterUpdate>& entries, double limit) {
  require_positive("clip_norm", limit);
  const Variable joint_norm = check_finite(compute_gradient_norm(entries), "the gradients' norm");
  const Variable factor = limit / maximum(joint_norm, limit);
  for (ParameterUpdate& entry : entries) entry.gradient *= cast(factor, entry.gradient.dtype());
}

StepFetch build_fetch(const Variable& checked_loss, Checks checks, const Variables& assignments,
                      bool is_overflow_safe) {
  for (const Variable& assignment : assignments) {
    if (is_floating(assignment.dtype())) checks.exact.push_back(check_assigned_value(assignment));
  }
  append(checks.exact, assignments);
  append(checks.fast, assignments);
  const Variable checked = with_effects(checked_loss, checks.exact);
  return {is_overflow_safe ? with_effects(checked_loss, checks.fast) : checked, checked};
}

TrainingStep build_step(const Variable& loss, ListView<Variable> parameters,
                        const Optimizer& optimizer, const TrainerOptions& options,
                        std::string scope) {
  const Graph graph = loss.graph();
  const Variable total = add_losses(loss, options.extra_losses);
  BatchNormRewriter rewriter = BatchNormRewriter::for_loss(parameters);
  const Variable forward = rewriter.rewrite(total);
  const Variable named_loss = identity(total);  // Its index also marks the end of the forward pass.
  const bool accumulates = options.accumulate > 1;
  std::vector<LossPart> parts =
      accumulates ? split_by_denominator(forward) : std::vector<LossPart>{{forward}};
  const Variables trained = differentiate_parts(parts, parameters);
  if (trained.empty())
    fail(ErrorCode::not_differentiable, "the loss ", total, " depends on no trainable parameter");

  if (options.parameters.empty()) require_unambiguous(trained);
  std::vector<ParameterUpdate> entries = resolve_settings(trained, optimizer, options);
  if (scope.empty())
    scope =
        find_run_scope({get_run_optimizer_name(entries, optimizer), options.name, total, trained});
  const OptimizerStateGroups groups(graph, scope);
  for (ParameterUpdate& entry : entries)
    entry.scope = groups.get_scope(entry.optimizer->name, entry.parameter);

  TrainingStep step{.scope = scope, .loss = named_loss};
  const Variable checked_loss =
      check_finite(with_effects(forward, rewriter.build_statistic_updates(scope)), "the loss");
  Checks checks = check_forward_values(forward);
  check_gradients_finite(parts, trained, checks);

  Accumulation accumulation{{}, {}, parts[0].gradients};
  if (accumulates) {
    accumulation = build_accumulation(scope, parts, entries);
    step.accumulate = build_fetch(checked_loss, checks, accumulation.additions, true);
    get_counter(graph, scope + "batches_per_update");
  }
  for (std::size_t i = 0; i < entries.size(); ++i) entries[i].gradient = accumulation.gradients[i];
  if (options.clip_value) clip_by_value(entries, *options.clip_value);
  if (options.clip_norm) clip_by_joint_norm(entries, *options.clip_norm);

  UpdateBuilder builder(graph, scope, options.ema_decay);
  for (const ParameterUpdate& entry : entries) builder.add(entry);
  append(checks.fast, builder.magnitude_checks());
  append(accumulation.resets, builder.assignments());
  step.update =
      build_fetch(checked_loss, checks, accumulation.resets, builder.are_all_overflow_safe());
  step.rate = builder.scheduled_rate();
  get_counter(graph, scope + "epoch");
  return step;
}

}  // namespace

TrainingStep add_training_step(const Variable& loss, ListView<Variable> parameters,
                               const Optimizer& optimizer, const TrainerOptions& options,
                               std::string scope) {
  require_at_least("accumulate", options.accumulate, 1);
  const Graph graph = loss.graph();
  {
    GraphTransaction transaction(graph);
    const TransientScope transient(graph);
    const TrainingStep built = build_step(loss, parameters, optimizer, options, std::move(scope));
    scope = built.scope;
    if (!graph.contains(scope + "update") ||
        !is_structurally_equal(graph[scope + "update"], built.update.fast)) {
      initialize_new_averages(built);
      store_training_step(built);
      transaction.commit();
    }
  }
  if (options.accumulate > 1)
    get_counter(graph, scope + "batches_per_update").set_value(Tensor::scalar(options.accumulate));
  TrainingStep step = get_training_step(graph, scope);
  mark_as_latest(step);
  clear_unused_accumulators(step);
  return step;
}

}  // namespace gradgraph
