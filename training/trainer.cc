#include "training/trainer.h"

#include "base/fail.h"
#include "base/memory.h"
#include "graph/clone_mapping.h"
#include "training/fit/fit.h"
#include "training/step/optimizer_state.h"
#include "training/step/weight_average.h"

namespace gradgraph {
namespace {

constexpr RunOptions training_mode{.mode = Mode::training};

/// Concurrent runs see all of the values or none.
void overwrite_parameters(const std::vector<std::pair<Variable, Tensor>>& values) {
  if (values.empty()) return;
  const absl::MutexLock lock(GraphData::of(values[0].first).parameters.get_mutex());
  for (const auto& [parameter, value] : values) overwrite_parameter(parameter, value);
}

}  // namespace

Trainer::Trainer(std::unique_ptr<StepRunner> runner) : runner_(std::move(runner)) {}

Trainer::Trainer(const Input& loss, const Optimizer& optimizer, const TrainerOptions& options)
    : Trainer(translate_bad_alloc(
          [&] { return std::make_unique<StepRunner>(loss, optimizer, options); })) {}

Trainer Trainer::resume(const Graph& graph, std::string_view name, const ExecutorOptions& options) {
  return Trainer(std::make_unique<StepRunner>(find_latest_training_step(graph, name), options));
}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

double Trainer::step(ListView<Feed> feeds) { return runner_->run(feeds); }

History Trainer::fit(const Dataset& data, const FitOptions& options) {
  return translate_bad_alloc([&] { return run_fit(*runner_, data, options); });
}

std::int64_t Trainer::steps_done() const { return read_counter(runner_->step().steps); }

History Trainer::history() const { return runner_->fit_state().history(); }

void Trainer::restart() {
  const TrainingStep& step = runner_->refresh_step();
  const OptimizerStateGroups groups(step.loss.graph(), step.scope);
  for (const Variable& state : groups.state()) {
    if (state.name() != step.scope + "batches_per_update")
      state.set_value(Tensor::zeros(state.shape(), state.dtype()));
  }
  runner_->fit_state().clear();
}

PlanSummary Trainer::plan(ListView<Feed> feeds) const {
  return runner_->executor().plan({runner_->get_next_fetch()}, feeds,
                                  {.mode = Mode::training, .limit_planning = false});
}

Profile Trainer::profile(ListView<Feed> feeds) {
  return runner_->executor().profile({runner_->get_next_fetch()}, feeds, training_mode);
}

Profile Trainer::rehearse(ListView<Feed> feeds) const {
  plan(feeds);  // Checks the feeds against the trainer's own graph.
  const Graph clone = runner_->step().loss.graph().clone();
  const Variable update = map_to_clone(clone, runner_->step().update.fast);
  const Feeds clone_feeds = map_to_clone(clone, feeds);
  const Executor executor(clone, runner_->executor_options());
  executor.run({update}, clone_feeds, training_mode);
  return executor.profile({update}, clone_feeds, training_mode);
}

EmaScope::EmaScope(const Trainer& trainer) : suspension_(trainer.runner_->suspend_training()) {
  const std::vector<WeightAverage> averages =
      get_weight_averages(trainer.runner_->step().update.fast);
  if (averages.empty())
    fail(ErrorCode::invalid_argument, "an EmaScope needs a trainer with the option ema_decay");
  if (trainer.steps_done() == 0) return;
  std::vector<std::pair<Variable, Tensor>> averaged;
  for (const auto& [parameter, average] : averages) {
    weights_.emplace_back(parameter, parameter.value());
    averaged.emplace_back(parameter, average.value().cast(parameter.dtype()));
  }
  overwrite_parameters(averaged);
}

EmaScope::~EmaScope() { overwrite_parameters(weights_); }

}  // namespace gradgraph
