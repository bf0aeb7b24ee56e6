// Factors common to all elements are computed as f64 scalars first, so that the fused
// loop over a parameter has few instructions.

#include "training/optimizers/optimizer.h"

#include "ops/arithmetic.h"
#include "ops/math.h"
#include "ops/shaping.h"
#include "training/validation.h"

namespace gradgraph {
namespace {

Variable cast_to_value_dtype(const Update& update, const Variable& scalar) {
  return cast(scalar, update.value.dtype());
}

/// For optimizers that add `epsilon` to a divisor. With 0, a zero gradient gives 0 / 0.
void validate_epsilon(Update& update, double epsilon) {
  constexpr double min_safe_epsilon = 1e-20;
  require_range("epsilon", epsilon);
  update.is_overflow_safe = epsilon >= min_safe_epsilon;
}

/// 1 - decay^step: the bias correction of a moving average that was initialized to zero.
Variable compute_bias_correction(Update& update, double decay) {
  return -expm1(std::log(decay) * update.step());
}

Variable advance_mean(Update& update, double decay) {
  require_range("beta1", decay, 1);
  return update.advance(
      "mean", [&](const Variable& old) { return decay * old + (1 - decay) * update.gradient; });
}

Variable advance_mean_square(Update& update, double decay, std::string_view setting = "beta2") {
  require_range(setting, decay, 1);
  return update.advance("square", [&](const Variable& old) {
    return decay * old + (1 - decay) * update.gradient * update.gradient;
  });
}

Variable advance_velocity(Update& update, double momentum) {
  require_range("the momentum", momentum, 1);
  return update.advance("velocity",
                        [&](const Variable& old) { return momentum * old + update.gradient; });
}

/// The step of Adam and its relatives, given their second-moment estimate. Both bias corrections
/// are folded into two scalars.
template <class Rule>
Variable compute_adam_step(const Rule& rule, Update& update, const Variable& mean,
                           const Variable& square) {
  validate_epsilon(update, rule.epsilon);
  const Variable root_correction = sqrt(compute_bias_correction(update, rule.beta2));
  const Variable rate = update.rate(rule.learning_rate, DType::f64) * root_correction /
                        compute_bias_correction(update, rule.beta1);
  return mean / (sqrt(square) + cast_to_value_dtype(update, rule.epsilon * root_correction)) *
         cast_to_value_dtype(update, rate);
}

template <class Rule>
Variable compute_adam_step(const Rule& rule, Update& update) {
  const Variable mean = advance_mean(update, rule.beta1);
  return compute_adam_step(rule, update, mean, advance_mean_square(update, rule.beta2));
}

template <class Rule>
Variable apply_normalized_gradient(const Rule& rule, Update& update, const Variable& square) {
  validate_epsilon(update, rule.epsilon);
  const Variable direction = update.gradient / (sqrt(square) + rule.epsilon);
  return update.value - update.rate(rule.learning_rate) * direction;
}

}  // namespace

Variable Sgd::operator()(Update& update) const {
  update.is_overflow_safe = true;
  return update.value - update.rate(learning_rate) * update.gradient;
}

Variable Momentum::operator()(Update& update) const {
  update.is_overflow_safe = true;
  const Variable rate = update.rate(learning_rate);
  return update.value - rate * advance_velocity(update, momentum);
}

Variable Nesterov::operator()(Update& update) const {
  update.is_overflow_safe = true;
  const Variable rate = update.rate(learning_rate);
  return update.value - rate * (momentum * advance_velocity(update, momentum) + update.gradient);
}

Variable Adam::operator()(Update& update) const {
  return update.value - compute_adam_step(*this, update);
}

Variable AdamW::operator()(Update& update) const {
  require_range("the weight decay", weight_decay);
  const Variable delta = compute_adam_step(*this, update);
  // Beyond 2, the decay makes the weights grow.
  update.is_overflow_safe &= weight_decay * learning_rate.fixed().value_or(1) <= 2;
  const Variable decay_factor = 1 - weight_decay * update.rate(learning_rate, DType::f64);
  return update.value * cast_to_value_dtype(update, decay_factor) - delta;
}

Variable AmsGrad::operator()(Update& update) const {
  const Variable mean = advance_mean(update, beta1);
  const Variable square = advance_mean_square(update, beta2);
  const Variable running_max =
      update.advance("largest", [&](const Variable& old) { return maximum(old, square); });
  return update.value - compute_adam_step(*this, update, mean, running_max);
}

Variable AdaMax::operator()(Update& update) const {
  require_range("beta2", beta2, 1);
  validate_epsilon(update, epsilon);
  const Variable mean = advance_mean(update, beta1);
  const Variable running_max = update.advance("largest", [&](const Variable& old) {
    return maximum(beta2 * old, abs(update.gradient) + epsilon);
  });
  const Variable rate =
      update.rate(learning_rate, DType::f64) / compute_bias_correction(update, beta1);
  return update.value - mean / running_max * cast_to_value_dtype(update, rate);
}

Variable Nadam::operator()(Update& update) const {
  validate_epsilon(update, epsilon);
  require_range("the momentum decay", momentum_decay);
  const Variable mean = advance_mean(update, beta1);
  const Variable square = advance_mean_square(update, beta2);
  const auto momentum_at = [&](const Variable& step) {
    return beta1 * (1 - 0.5 * exp(std::log(0.96) * momentum_decay * step));
  };
  const Variable current_momentum = momentum_at(update.step());
  const Variable next = momentum_at(update.step() + 1);
  // 1 minus the product of all momenta so far.
  const Variable momentum_correction =
      update.advance("filled", {DType::f64, {}},
                     [&](const Variable& old) { return 1 - (1 - old) * current_momentum; });
  const Variable root_correction = sqrt(compute_bias_correction(update, beta2));
  const Variable rate = update.rate(learning_rate, DType::f64) * root_correction;
  const Variable lookahead =
      cast_to_value_dtype(update, rate * (1 - current_momentum) / momentum_correction) *
          update.gradient +
      cast_to_value_dtype(update, rate * next / (1 - (1 - momentum_correction) * next)) * mean;
  return update.value -
         lookahead / (sqrt(square) + cast_to_value_dtype(update, epsilon * root_correction));
}

Variable AdaBelief::operator()(Update& update) const {
  require_range("beta2", beta2, 1);
  const Variable mean = advance_mean(update, beta1);
  const Variable variance = update.advance("spread", [&](const Variable& old) {
    return beta2 * old + (1 - beta2) * square(update.gradient - mean) + epsilon;
  });
  return update.value - compute_adam_step(*this, update, mean, variance);
}

Variable AdaGrad::operator()(Update& update) const {
  const Variable total =
      update.advance("total", [&](const Variable& old) { return old + square(update.gradient); });
  return apply_normalized_gradient(*this, update, total);
}

Variable AdaDelta::operator()(Update& update) const {
  validate_epsilon(update, epsilon);
  const Variable mean_square = advance_mean_square(update, decay, "the decay");
  Variable delta;
  update.advance("move_square", [&](const Variable& old) {
    delta = sqrt((old + epsilon) / (mean_square + epsilon)) * update.gradient;
    return decay * old + (1 - decay) * square(delta);
  });
  return update.value - update.rate(learning_rate) * delta;
}

Variable RmsProp::operator()(Update& update) const {
  return apply_normalized_gradient(*this, update, advance_mean_square(update, decay, "the decay"));
}

Variable NoOp::operator()(Update& update) const { return Sgd{.learning_rate = 1}(update); }

}  // namespace gradgraph
