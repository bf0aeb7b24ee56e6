#include "training/fit/early_stopper.h"

#include <absl/crc/crc32c.h>

#include "base/random_bits.h"
#include "graph/clone_mapping.h"
#include "graph/editing.h"
#include "graph/graph_data.h"
#include "training/validation.h"

namespace gradgraph {

EarlyStopper::EarlyStopper(EarlyStopping options, const std::vector<std::string>& names,
                           const Variable& loss, FitState& fit_state)
    : options_(std::move(options)), fit_state_(fit_state) {
  require_at_least("patience", options_.patience, 1);
  require_range("least_improvement", options_.least_improvement);
  const std::string validation_loss = absl::StrCat(validation_prefix, "loss");
  std::string& monitor = options_.monitor;
  if (monitor.empty())
    monitor = std::ranges::count(names, validation_loss) > 0 ? validation_loss : "loss";
  monitor_index_ = std::ranges::find(names, monitor) - names.begin();
  if (monitor_index_ == names.size()) {
    fail(ErrorCode::not_found, "early stopping cannot monitor '", monitor, "': this fit measures ",
         format_list(names));
  }
  if (!options_.goal && monitor != "loss" && monitor != validation_loss)
    fail(ErrorCode::invalid_argument, "early stopping on '", monitor, "' needs a goal");

  for (const Variable& variable : options_.restore_best ? dependencies({loss}) : Variables()) {
    if (variable.kind() != VariableKind::parameter || !is_floating(variable.dtype())) continue;
    weights_.push_back(variable);
    byte_count_ += GraphData::get_data(variable).value.byte_count();
  }
}

void EarlyStopper::start(std::int64_t data_fingerprint,
                         absl::FunctionRef<bool(double best_value)> is_same_data) {
  const std::string criterion =
      absl::StrCat(options_.monitor, options_.goal == Goal::maximize ? "+" : "-");
  fingerprint_ = static_cast<std::int64_t>(generate_random_bits(
      data_fingerprint, static_cast<std::uint32_t>(absl::ComputeCrc32c(criterion))));
  const std::optional<std::int64_t> best = fit_state_.best_epoch();
  if (!best) return;
  const double best_value = fit_state_.get_metric(options_.monitor, *best);
  const std::optional<std::int64_t> saved_fingerprint = fit_state_.best_fingerprint();
  // The copy has one byte more than the weights, so that it is empty only after a fit has finished.
  if (fit_state_.best_weights().byte_count() == byte_count_ + 1 && std::isfinite(best_value) &&
      (saved_fingerprint ? *saved_fingerprint == fingerprint_ : is_same_data(best_value))) {
    fit_state_.set_best(best, fit_state_.best_weights(), fingerprint_);
  } else {
    fit_state_.set_best(std::nullopt);
  }
}

void EarlyStopper::after_epoch() {
  const std::int64_t epoch = fit_state_.epochs_done();
  const auto get_cost = [&](std::int64_t epoch_number) {
    return (options_.goal == Goal::maximize ? -1 : 1) *
           fit_state_.get_metric(options_.monitor, epoch_number);
  };
  const std::optional<std::int64_t> best = fit_state_.best_epoch();
  if (!best || get_cost(epoch) < get_cost(*best) - options_.least_improvement)
    fit_state_.set_best(epoch, copy_weights(), fingerprint_);
}

bool EarlyStopper::should_stop() const {
  const std::optional<std::int64_t> best = fit_state_.best_epoch();
  return best && fit_state_.epochs_done() - *best >= options_.patience;
}

Tensor EarlyStopper::copy_weights() const {
  Tensor copy = Tensor::zeros({byte_count_ + 1}, DType::u8);
  if (weights_.empty()) return copy;
  std::uint8_t* to = copy.mutable_values<std::uint8_t>().data();
  const absl::ReaderMutexLock lock(GraphData::of(weights_[0]).parameters.get_mutex());
  for (const Variable& weight : weights_) {
    const Tensor& value = read_stored_value(weight);
    to = std::copy_n(static_cast<const std::uint8_t*>(value.data()), value.byte_count(), to);
  }
  return copy;
}

void EarlyStopper::restore_best_weights(const Graph& graph) const {
  const Tensor copy = fit_state_.best_weights();
  std::int64_t begin = 0;
  const absl::MutexLock lock(GraphData::of(graph).parameters.get_mutex());
  for (const Variable& weight : weights_) {
    const std::int64_t end = begin + weight.shape().element_count() * size_of(weight.dtype());
    overwrite_parameter(map_to_clone(graph, weight), copy.rows(std::exchange(begin, end), end));
  }
}

void EarlyStopper::finish() {
  const std::optional<std::int64_t> best = fit_state_.best_epoch();
  if (best && !weights_.empty()) restore_best_weights(weights_[0].graph());
  fit_state_.set_best(best);
}

}  // namespace gradgraph
