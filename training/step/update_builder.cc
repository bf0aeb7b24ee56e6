#include "training/step/update_builder.h"

#include "ops/arithmetic.h"
#include "ops/check_magnitude.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/shaping.h"
#include "ops/state.h"
#include "training/step/optimizer_state.h"
#include "training/validation.h"

namespace gradgraph {
namespace {

/// The bound that `Update::is_overflow_safe` states for the rate. It also bounds l1 and l2.
constexpr double max_safe_factor = 1000;

}  // namespace

UpdateBuilder::UpdateBuilder(Graph graph, std::string scope, std::optional<double> ema_decay)
    : graph_(std::move(graph)), scope_(std::move(scope)) {
  const Variable step_number = advance_step_counter(scope_);
  if (!ema_decay) return;
  require_range("ema_decay", *ema_decay, 1);
  average_rate_ = where(step_number == 1, 1, graph_.constant(1 - *ema_decay, DType::f64));
}

void UpdateBuilder::add(const ParameterUpdate& entry) {
  const Regularization& penalty = entry.regularization;
  require_range("l1", penalty.l1);
  require_range("l2", penalty.l2);
  require_range("the weight decay", penalty.weight_decay);
  entry_ = &entry;
  rate_ = {};
  fixed_rate_.reset();
  is_overflow_safe = false;

  const Variable& parameter = entry.parameter;
  std::optional<MasterCopy> master;
  if (is_narrow_float(parameter.dtype())) master.emplace(entry.scope, parameter);
  const Variable old = value = master ? master->read() : parameter;
  gradient = entry.gradient;
  if (penalty.l1 > 0) gradient += penalty.l1 * sign(old);
  if (penalty.l2 > 0) {
    gradient += penalty.l2 * old;
    magnitude_checks_.push_back(
        check_magnitude(parameter, get_safe_magnitude(old.dtype()) / max_safe_factor,
                        absl::StrCat("'", parameter.name(), "' is too large, or")));
  }

  const Variable next =
      cast(apply_weight_decay(old, entry.optimizer->next_value(*this)), old.dtype());
  const Variables stores = master ? master->write(next) : Variables{assign(parameter, next)};
  assignments_.insert(assignments_.end(), stores.begin(), stores.end());
  if (average_rate_.defined()) {
    // In decay * average + (1 - decay) * next, the two rounded factors would not add up to 1.
    advance(average_slot, old.type(), [&](const Variable& average) {
      return average + cast(average_rate_, old.dtype()) * (next - average);
    });
  }
  are_all_overflow_safe_ &=
      is_overflow_safe && parameter.dtype() != DType::f16 &&
      std::max({penalty.l1, penalty.l2, fixed_rate_.value_or(0)}) < max_safe_factor;
}

Variable UpdateBuilder::apply_weight_decay(const Variable& old, const Variable& next) {
  const Regularization& penalty = entry_->regularization;
  const bool uses_rate = penalty.weight_decay > 0 && penalty.decay_follows_rate;
  if (!rate_.defined() && (uses_rate || entry_->rate_factor != 1)) {
    fail(ErrorCode::invalid_argument, "weight decay and rate factors need a learning rate, but '",
         entry_->optimizer->name, "' does not call Update::rate");
  }
  if (penalty.weight_decay == 0) return next;
  // Beyond 2, the decay makes the weights grow.
  is_overflow_safe &= penalty.weight_decay * (uses_rate ? fixed_rate_.value_or(1) : 1) <= 2;
  return uses_rate ? next - cast(penalty.weight_decay * rate_, old.dtype()) * old
                   : next - penalty.weight_decay * old;
}

Variable UpdateBuilder::step() { return advance_step_counter(entry_->scope); }

Variable UpdateBuilder::rate(const Schedule& schedule, DType dtype) {
  if (const std::optional<double> fixed = schedule.fixed()) {
    require_range("the learning rate", *fixed);
    fixed_rate_ = *fixed * entry_->rate_factor;
    // Only a constant keeps the update of an embedding sparse.
    return rate_ = graph_.constant(Tensor::full({}, *fixed_rate_, dtype));
  }
  const Variable steps = cast(get_counter(graph_, scope_ + "step"), DType::f64);
  const Variable unchecked =
      schedule(steps, cast(get_counter(graph_, scope_ + "epoch"), DType::f64));
  const Variable checked = check_finite(where(unchecked < 0, std::nan(""), unchecked),
                                        "the learning rate is negative, or");
  if (!scheduled_rate_.defined()) scheduled_rate_ = checked;
  const Variable scaled = entry_->rate_factor * checked;
  magnitude_checks_.push_back(
      check_magnitude(scaled, max_safe_factor, "the learning rate is too large, or"));
  return rate_ = cast(scaled, dtype);
}

Variable UpdateBuilder::advance(std::string_view slot, const TensorType& type, const Next& next) {
  if (slot.empty() || slot.find('/') != std::string_view::npos)
    fail(ErrorCode::invalid_argument, "a slot cannot be named '", slot, "'");
  const Variable state = get_slot(entry_->scope, entry_->parameter, slot, type);
  const Variable advanced = next(cast(state, type.dtype));
  return cast(assignments_.emplace_back(assign(state, cast(advanced, state.dtype()))), type.dtype);
}

Variable UpdateBuilder::advance_step_counter(const std::string& scope) {
  Variable& step = steps_[scope];
  if (!step.defined()) {
    const Variable done = get_counter(graph_, scope + "step");
    step = cast(assignments_.emplace_back(assign(done, done + 1)), DType::f64);
  }
  return step;
}

}  // namespace gradgraph
