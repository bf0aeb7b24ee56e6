#include "training/fit/fit.h"

#include <absl/crc/crc32c.h>

#include "base/random_bits.h"
#include "graph/clone_mapping.h"
#include "training/data/batches.h"
#include "training/fit/batch_metrics.h"
#include "training/fit/early_stopper.h"
#include "training/fit/progress.h"
#include "training/step/non_finite.h"
#include "training/step/replica_consistency.h"
#include "training/validation.h"

namespace gradgraph {
namespace {

// How many examples a fingerprint covers. Sources are sampled, since reading them may be slow.
constexpr std::int64_t sampled_example_count = 32;
constexpr std::int64_t monitored_source_example_count = 256;

/// The history's names for what each epoch measures.
std::vector<std::string> get_metric_names(const FitOptions& options, const TrainingStep& step) {
  std::vector<std::string> names{"loss"};
  for (const Variable& metric : options.metrics) {
    require_one_number("the metric", metric);
    if (metric.graph() != step.loss.graph())
      fail(ErrorCode::invalid_argument, "the metric ", metric,
           " belongs to another graph than the loss");
    if (!metric.has_name())
      fail(ErrorCode::invalid_argument, "the metric ", metric, " needs a name: use named()");
    names.push_back(metric.name());
  }
  if (step.rate.defined()) names.emplace_back("learning_rate");
  for (std::size_t i = 0; options.validation.size() > 0 && i <= options.metrics.size(); ++i)
    names.push_back(absl::StrCat(validation_prefix, names[i]));
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1)
      fail(ErrorCode::already_exists, "two values of the history would be named '", name, "'");
  }
  return names;
}

BatchMetrics make_metrics(StepRunner& runner, const FitOptions& options, Mode mode) {
  const TrainingStep& step = runner.step();
  Variables metrics{step.loss};
  metrics.insert(metrics.end(), options.metrics.begin(), options.metrics.end());
  if (mode == Mode::training && step.rate.defined()) metrics.push_back(step.rate);
  return {metrics, runner, mode};
}

std::int64_t get_last_epoch(const FitOptions& options, std::int64_t epochs_done) {
  require_at_least("the number of epochs", options.until_epoch.value_or(options.epochs), 0);
  if (options.until_epoch && options.epochs != FitOptions().epochs)
    fail(ErrorCode::invalid_argument, "give either epochs or until_epoch, not both");
  return options.until_epoch.value_or(epochs_done + options.epochs);
}

/// The validation pass of each epoch.
struct Validation {
  Validation(StepRunner& runner, const FitOptions& options)
      : batches(runner.step().loss.graph(), options.validation, options.batch_size,
                runner.executor_options()),
        metrics(make_metrics(runner, options, Mode::inference)) {}

  Batches batches;
  BatchMetrics metrics;
  /// The metric that early stopping monitors, if it is one of these.
  std::optional<std::size_t> monitored;
};

class Fit {
 public:
  Fit(StepRunner& runner, const Dataset& data, const FitOptions& options)
      : runner_(runner),
        fit_state_(runner.fit_state()),
        ranks_(runner.executor_options().ranks.get()),
        options_(options),
        names_(get_metric_names(options, runner.refresh_step())),
        last_epoch_(get_last_epoch(options, fit_state_.epochs_done())),
        batches_(runner.step().loss.graph(), data, options.batch_size, runner.executor_options()),
        update_(runner.step().update.fast),
        metrics_(make_metrics(runner, options, Mode::training)),
        status_{update_.graph()},
        display_(options, last_epoch_) {
    if (options.drop_last && options.batch_size > data.size()) {
      fail(ErrorCode::invalid_argument, "drop_last leaves nothing of ", data.size(),
           " examples in batches of ", options.batch_size);
    }
    restore_position(data.size());
    if (options.validation.size() > 0) validation_.emplace(runner, options);
    if (options.early_stopping) {
      start_early_stopping(
          stopper_.emplace(*options.early_stopping, names_, runner.step().loss, fit_state_));
    }
    if (ranks_ != nullptr) status_.rank = ranks_->rank();
    status_.history.first_epoch = fit_state_.epochs_done() + 1;
    for (const std::string& name : std::span(names_).subspan(1))
      status_.history.curves.emplace_back(name);
  }

  History run() {
    while (fit_state_.epochs_done() < last_epoch_ && !(stopper_ && stopper_->should_stop())) {
      run_epoch();
      if (status_.is_stopping) return std::move(status_.history);
    }
    if (stopper_) finish_early_stopping(*stopper_);
    return std::move(status_.history);
  }

 private:
  std::size_t get_training_value_count() const {
    return names_.size() - (options_.validation.size() > 0 ? options_.metrics.size() + 1 : 0);
  }

  /// Continues an unfinished epoch if it was on this data.
  void restore_position(std::int64_t example_count) {
    const std::string metric_names =
        absl::StrJoin(std::span(names_).first(get_training_value_count()), "\n");
    data_fingerprint_ = batches_.compute_fingerprint(sampled_example_count, 0);
    const std::pair<std::int64_t, std::int64_t> fingerprints{
        data_fingerprint_, static_cast<std::uint32_t>(absl::ComputeCrc32c(metric_names))};
    start_ = {example_count, options_.shuffle, 0, 0, metrics_.make_totals(), fingerprints};
    position_ = fit_state_.position();
    if (position_.example_count != example_count || position_.shuffle != options_.shuffle ||
        position_.fingerprints.value_or(fingerprints).first != data_fingerprint_) {
      position_ = start_;
    } else if (!position_.fingerprints) {
      position_.totals = metrics_.convert_example_sums(position_.totals, position_.examples_done);
    } else if (position_.fingerprints != fingerprints ||
               position_.totals.size() != start_.totals.size()) {
      position_.totals = metrics_.keep_loss_totals(position_.totals);
    }
    position_.fingerprints = fingerprints;
  }

  void start_early_stopping(EarlyStopper& stopper) {
    const bool monitors_validation =
        validation_ && stopper.monitor_index() >= get_training_value_count();
    if (monitors_validation)
      validation_->monitored = stopper.monitor_index() - get_training_value_count();
    const Batches& monitored = monitors_validation ? validation_->batches : batches_;
    const std::uint64_t fingerprint = generate_random_bits(
        data_fingerprint_,
        monitored.compute_fingerprint(max_elements, monitored_source_example_count));
    stopper.start(static_cast<std::int64_t>(fingerprint), [&](double best_value) {
      // Without a way to measure it again, only a fit that resumes keeps the value.
      if (!monitors_validation || !stopper.restores())
        return options_.until_epoch || position_.examples_done > 0;
      constexpr double relative_tolerance = 1e-4;
      return std::abs(measure_best_weights(stopper, *validation_) - best_value) <=
             relative_tolerance * std::abs(best_value);
    });
  }

  /// The monitored validation value of the best epoch's weights, on a clone of the graph.
  double measure_best_weights(const EarlyStopper& stopper, Validation& validation) const {
    const Graph clone = status_.graph.clone();
    stopper.restore_best_weights(clone);
    const Executor executor(clone, runner_.executor_options());
    ScalarFetches& fetches = validation.metrics.fetches();
    Variables cloned_fetches;
    for (const Variable& fetch : fetches.variables)
      cloned_fetches.push_back(map_to_clone(clone, fetch));
    BatchMetrics::Totals totals = validation.metrics.make_totals();
    validation.batches.start({});
    while (const Feeds* feeds = validation.batches.next()) {
      executor.run_into(fetches.values, cloned_fetches, map_to_clone(clone, *feeds));
      validation.metrics.add_batch(validation.batches.size(), totals);
    }
    return validation.metrics.compute(validation.monitored.value_or(0), totals);
  }

  /// Follows the runner when a listener has frozen or unfrozen parameters.
  ScalarFetches& get_training_fetches() {
    if (const Variable& update = runner_.refresh_step().update.fast; !update.is(update_))
        [[unlikely]] {
      metrics_ = make_metrics(runner_, options_, Mode::training);
      update_ = update;
    }
    return metrics_.fetches();
  }

  void run_epoch() {
    status_.epoch = fit_state_.epochs_done() + 1;
    const bool has_single_example_batch =
        (start_.example_count - position_.examples_done) % options_.batch_size == 1;
    batches_.start(
        {.seed = generate_random_bits(status_.graph.seed(), status_.epoch),
         .shuffle = options_.shuffle,
         .first = position_.examples_done,
         .drop_last = options_.drop_last,
         .avoids_single_example = has_single_example_batch && runner_.needs_multiple_examples()});
    if (status_.history.losses.empty()) plan_last_batches();
    if (!stopper_ && fit_state_.best_epoch()) fit_state_.set_best(std::nullopt);
    display_.start_epoch(status_.epoch, position_.examples_done, batches_.end());
    try {
      train();
      display_.end_training();
      if (!status_.is_stopping) finish_epoch();
    } catch (...) {
      fit_state_.set_position(position_);
      throw;
    }
  }

  /// So that data that does not fit the graph fails before any update.
  void plan_last_batches() {
    if (const Feeds* feeds = batches_.get_last_batch_types())
      runner_.executor().plan(runner_.select_fetches(get_training_fetches()), *feeds,
                              {.mode = Mode::training, .limit_planning = false});
    if (!validation_) return;
    validation_->batches.start({});
    if (const Feeds* feeds = validation_->batches.get_last_batch_types())
      runner_.executor().plan(validation_->metrics.fetches().variables, *feeds,
                              {.limit_planning = false});
  }

  void train() {
    const auto has_batch_callback = [](const Listener& listener) {
      return listener.after_batch != nullptr;
    };
    // Another rank may have a listener that this one lacks.
    const bool notifies_batches =
        ranks_ != nullptr || std::ranges::any_of(options_.listeners, has_batch_callback);
    while (const Feeds* feeds = batches_.next()) {
      try {
        runner_.run(*feeds, get_training_fetches());
      } catch (const Error& error) {
        fail(error.code(), "in epoch ", status_.epoch, ", batch ", position_.batches_done + 1, ": ",
             error.what());
      }
      metrics_.add_batch(batches_.size(), position_.totals);
      position_.examples_done += batches_.size();
      ++position_.batches_done;
      display_.after_batch(position_.examples_done,
                           [&] { return metrics_.compute(0, position_.totals); });
      if (!notifies_batches) continue;
      fit_state_.set_position(position_);
      status_.batch = position_.batches_done;
      status_.loss = metrics_.fetches()[0];
      notify(&Listener::after_batch);
      if (status_.is_stopping) return;
    }
  }

  void validate(Validation& validation, std::vector<double>& values) {
    BatchMetrics::Totals totals = validation.metrics.make_totals();
    ScalarFetches& fetches = validation.metrics.fetches();
    validation.batches.start({});
    for (std::int64_t batch = 1; const Feeds* feeds = validation.batches.next(); ++batch) {
      try {
        runner_.executor().run_into(fetches.values, fetches.variables, *feeds);
      } catch (const Error& error) {
        fail(error.code(), "in the validation of epoch ", status_.epoch, ": ", error.what());
      }
      validation.metrics.add_batch(validation.batches.size(), totals);
      if (!validation.monitored) continue;
      if (const Variable term = validation.metrics.find_non_finite_term(*validation.monitored);
          term.defined()) {
        fail_monitored_value(absl::StrCat(
            " in validation batch ", batch,
            explain_non_finite(term, term, *feeds, runner_.executor_options(), Mode::inference)));
      }
    }
    validation.metrics.compute_all(totals, values);
  }

  [[noreturn]] void fail_monitored_value(std::string_view detail) const {
    fail(ErrorCode::not_finite, "early stopping cannot judge epoch ", status_.epoch, ": '",
         stopper_ ? stopper_->monitor() : "", "' is NaN or infinite", detail);
  }

  void finish_epoch() {
    std::vector<double> values;
    metrics_.compute_all(position_.totals, values);
    if (validation_) validate(*validation_, values);
    if (stopper_ && !std::isfinite(values[stopper_->monitor_index()])) fail_monitored_value("");
    fit_state_.add_epoch(names_, values);
    status_.batch = position_.batches_done;
    position_ = start_;
    if (stopper_) stopper_->after_epoch();

    History& history = status_.history;
    history.losses.push_back(status_.loss = values[0]);
    for (std::size_t i = 1; i < values.size(); ++i)
      history.curves[i - 1].values.push_back(values[i]);
    history.best_epoch = fit_state_.best_epoch();
    display_.end_epoch(names_, values);
    notify(&Listener::after_epoch);
  }

  void finish_early_stopping(EarlyStopper& stopper) {
    if (stopper.should_stop())
      display_.print_line(absl::StrCat("stopped early, after epoch ", fit_state_.epochs_done()));
    stopper.finish();
    const std::optional<std::int64_t> best = status_.history.best_epoch = fit_state_.best_epoch();
    if (best && best != fit_state_.epochs_done() && stopper.restores())
      display_.print_line(absl::StrCat("restored the weights of epoch ", *best));
  }

  void notify(std::function<void(FitStatus&)> Listener::* event) {
    const TrainingStep& step = runner_.step();
    status_.steps_done = read_counter(step.steps);
    status_.has_updated = !step.pending.defined() || read_counter(step.pending) == 0;
    const auto call_all = [&] {
      for (const Listener& listener : options_.listeners) {
        if (!(listener.*event)) continue;
        // So that a checkpoint holds the step for what an earlier listener froze or unfroze.
        runner_.try_refresh_step();
        (listener.*event)(status_);
      }
      return status_.is_stopping;
    };
    status_.is_stopping = ranks_ != nullptr ? ranks_->any(call_all) : call_all();
  }

  StepRunner& runner_;
  FitState& fit_state_;
  /// Null in one process.
  Ranks* ranks_;
  const FitOptions& options_;
  std::vector<std::string> names_;
  std::int64_t last_epoch_;
  Batches batches_;
  std::int64_t data_fingerprint_ = 0;
  /// The step that `metrics_` was built for.
  Variable update_;
  BatchMetrics metrics_;
  std::optional<Validation> validation_;
  /// The position at which an epoch starts.
  EpochPosition start_;
  EpochPosition position_;
  std::optional<EarlyStopper> stopper_;
  FitStatus status_;
  ProgressDisplay display_;
};

}  // namespace

History run_fit(StepRunner& runner, const Dataset& data, const FitOptions& options) {
  Ranks* const ranks = runner.executor_options().ranks.get();
  if (ranks != nullptr) require_same_fit(*ranks, data, options);
  if (ranks == nullptr || ranks->rank() == 0) return Fit(runner, data, options).run();
  FitOptions silent = options;
  silent.progress = Progress::silent;
  return Fit(runner, data, silent).run();
}

}  // namespace gradgraph
