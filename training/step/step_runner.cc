#include "training/step/step_runner.h"

#include "base/fail.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "graph/transient.h"
#include "ops/batch_norm_parts.h"
#include "training/step/non_finite.h"
#include "training/step/optimizer_state.h"
#include "training/step/replica_consistency.h"

namespace gradgraph {
namespace {

/// The parameters that the trainer trains whenever they are not frozen.
Variables get_candidate_parameters(const Variable& loss, const TrainerOptions& options) {
  return options.parameters.empty() ? weights_of(loss.graph()) : options.parameters;
}

TrainingStep add_step_for_trainable(const Variable& loss, const Optimizer& optimizer,
                                    const TrainerOptions& options, const std::string& scope = {}) {
  Variables parameters = get_candidate_parameters(loss, options);
  std::erase_if(parameters, std::not_fn(&Variable::is_trainable));
  std::ranges::sort(parameters, {}, &Variable::index);
  const auto repeats = std::ranges::unique(parameters, &Variable::is);
  parameters.erase(repeats.begin(), repeats.end());
  return add_training_step(loss, parameters, optimizer, options, scope);
}

TrainingStep add_initial_step(const Variable& loss, const Optimizer& optimizer,
                              const TrainerOptions& options) {
  for (const Variable& parameter : options.parameters) {
    if (!parameter.is_trainable())
      fail(ErrorCode::invalid_argument, parameter, " is not a trainable parameter");
  }
  return add_step_for_trainable(loss, optimizer, options);
}

}  // namespace

ScalarFetches::ScalarFetches(Variables fetches) : variables(std::move(fetches)) {
  for (const Variable& variable : variables)
    values.push_back(Tensor::uninitialized(variable.shape(), variable.dtype()));
}

StepRunner::StepRunner(const TrainingStep& step, const ExecutorOptions& options)
    : rebuild_([]() -> TrainingStep {
        fail(ErrorCode::invalid_argument,
             "parameters were frozen or unfrozen since the resumed trainer's step was built: make "
             "a trainer from the loss and an optimizer");
      }),
      step_(step),
      fit_state_(step),
      executor_options_(options),
      executor_(step.loss.graph(), options),
      loss_({step.update.fast}) {
  if (options.ranks) require_same_graph(*options.ranks, step.loss.graph());
  Variables frozen = weights_of(step.loss.graph());
  std::erase_if(frozen, std::mem_fn(&Variable::is_trainable));
  watch(frozen);
  for (const Variable& weight : get_updated_weights(step.update.fast))
    watched_.push_back({&GraphData::get_data(weight).trainable, true});
}

StepRunner::StepRunner(const Variable& loss, const Optimizer& optimizer,
                       const TrainerOptions& options)
    : StepRunner(add_initial_step(loss, optimizer, options), options.executor) {
  watch(get_candidate_parameters(loss, options));
  rebuild_ = [=, scope = step_.scope] {
    return add_step_for_trainable(loss, optimizer, options, scope);
  };
}

void StepRunner::watch(ListView<Variable> parameters) {
  watched_.clear();
  for (const Variable& parameter : parameters)
    watched_.push_back({&GraphData::get_data(parameter).trainable, parameter.is_trainable()});
}

const TrainingStep& StepRunner::refresh_step() {
  const auto has_changed = [](const TrainableFlag& flag) {
    return *flag.is_trainable != flag.was_trainable;
  };
  if (std::ranges::any_of(watched_, has_changed)) [[unlikely]] {
    step_ = rebuild_();
    metric_rewriter_.reset();
    for (TrainableFlag& flag : watched_) flag.was_trainable = *flag.is_trainable;
  }
  return step_;
}

void StepRunner::try_refresh_step() {
  try {
    refresh_step();
  } catch (const Error& error) {
    if (error.code() == ErrorCode::out_of_memory) throw;
  }
}

const Variable& StepRunner::get_next_fetch() {
  if (suspension_token_.use_count() > 1) [[unlikely]]
    fail(ErrorCode::invalid_argument, "the trainer cannot run a step while its EmaScope exists");
  refresh_step();
  const bool only_accumulates =
      step_.pending.defined() && read_counter(step_.pending) < step_.batches_per_update - 1;
  const StepFetch& fetch = only_accumulates ? step_.accumulate : step_.update;
  return uses_checked_fetch_ ? fetch.checked : fetch.fast;
}

Variable StepRunner::map_to_step(const Variable& variable) {
  if (!metric_rewriter_) metric_rewriter_ = BatchNormRewriter::for_metrics(step_.rewritten_loss);
  const TransientScope transient(variable.graph());
  return metric_rewriter_->rewrite(variable);
}

bool StepRunner::needs_multiple_examples() const {
  return std::ranges::any_of(dependencies({step_.rewritten_loss}), [](const Variable& variable) {
    const std::optional<Node> node = variable.producer();
    return node && node->function->name == "batch_norm" && may_have_one_value_per_channel(*node);
  });
}

Variable StepRunner::get_weight(const BatchTerm& term) {
  const TransientScope transient(term.value.graph());
  Variable& weight = weights_[term.value.index()];
  if (!weight.defined()) weight = term.build_weight();
  return weight;
}

const Variables& StepRunner::select_fetches(ScalarFetches& scalars) {
  const Variable& fetch = get_next_fetch();
  if (!scalars.variables[0].is(fetch)) scalars.variables[0] = fetch;
  return scalars.variables;
}

void StepRunner::run(ListView<Feed> feeds, ScalarFetches& scalars) {
  const Variables& fetches = select_fetches(scalars);
  try {
    executor_.run_into(scalars.values, fetches, feeds, {.mode = Mode::training});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_finite) throw;
    run_checked(feeds, scalars, error);
  }
}

void StepRunner::run_checked(ListView<Feed> feeds, ScalarFetches& scalars,
                             const Error& fast_error) {
  const bool was_checked = std::exchange(uses_checked_fetch_, true);
  try {
    executor_.run_into(scalars.values, select_fetches(scalars), feeds, {.mode = Mode::training});
  } catch (const Error& error) {
    uses_checked_fetch_ = was_checked;
    // The checked form needs a larger arena, which a memory limit may not allow.
    const Error& reported = error.code() == ErrorCode::out_of_memory ? fast_error : error;
    if (reported.code() != ErrorCode::not_finite) throw;
    fail(reported.code(), reported.what(),
         explain_non_finite(scalars.variables[0], step_.loss, feeds, executor_options_,
                            Mode::training));
  }
}

double StepRunner::run(ListView<Feed> feeds) {
  run(feeds, loss_);
  return loss_[0];
}

std::int64_t read_counter(const Variable& counter) {
  const absl::ReaderMutexLock lock(GraphData::of(counter).parameters.get_mutex());
  return read_stored_value(counter).values<std::int64_t>()[0];
}

}  // namespace gradgraph
