#include "training/optimizers/schedule.h"

#include <numbers>

#include "executor/executor.h"
#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/shaping.h"
#include "training/validation.h"

namespace gradgraph {
namespace {

Variable make_constant(const Variable& graph_source, double value) {
  return graph_source.graph().constant(Tensor::scalar(value));
}

/// `rate` times a function of the step.
Schedule make_scaled_schedule(double rate, std::function<Variable(const Variable& t)> shape) {
  require_range("the learning rate", rate);
  return Schedule([rate, shape = std::move(shape)](const Variable& step, const Variable&) {
    return rate * shape(step);
  });
}

}  // namespace

Schedule::Schedule(double rate)
    : function_([=](const Variable& step, const Variable&) { return make_constant(step, rate); }),
      fixed_(rate) {}

Schedule::Schedule(const Variable& rate)
    : function_([=](const Variable&, const Variable&) { return rate; }) {}

Variable Schedule::operator()(const Variable& step, const Variable& epoch) const {
  const Variable rate = function_(step, epoch);
  if (rate.shape() != Shape())
    fail(ErrorCode::shape_mismatch, "a learning rate must be a scalar, not ", rate);
  return cast(rate, DType::f64);
}

double Schedule::at(std::int64_t step, std::int64_t epoch) const {
  const Variable steps = Graph().constant(Tensor::scalar(static_cast<double>(step)));
  return eval((*this)(steps, make_constant(steps, static_cast<double>(epoch)))).item<double>();
}

namespace schedule {

Schedule step(double rate, double factor, std::int64_t period) {
  require_range("a schedule's factor", factor);
  require_at_least("a schedule's period", period, 1);
  return make_scaled_schedule(rate,
                              [=](const Variable& t) { return pow(factor, floor(t / period)); });
}

Schedule exponential(double rate, double factor) { return step(rate, factor, 1); }

Schedule inverse(double rate, double gamma, double power) {
  require_range("a schedule's gamma", gamma);
  require_range("a schedule's power", power);
  return make_scaled_schedule(rate, [=](const Variable& t) { return pow(1 + gamma * t, -power); });
}

Schedule polynomial(double rate, std::int64_t length, double power) {
  require_at_least("a schedule's length", length, 1);
  require_range("a schedule's power", power);
  return make_scaled_schedule(
      rate, [=](const Variable& t) { return where(t < length, pow(1 - t / length, power), 0); });
}

Schedule sigmoid(double rate, double gamma, std::int64_t middle) {
  require_range("the magnitude of a schedule's gamma", std::abs(gamma));
  return make_scaled_schedule(
      rate, [=](const Variable& t) { return gradgraph::sigmoid(gamma * (t - middle)); });
}

Schedule cosine(double rate, std::int64_t length, double last) {
  require_range("the learning rate", rate);
  require_range("the last learning rate", last);
  require_at_least("a schedule's length", length, 1);
  return Schedule([=](const Variable& t, const Variable&) {
    // As a square it stays in [0, 1] however the cosine is rounded.
    const Variable fraction = square(sin(std::numbers::pi / 2 * maximum(1 - t / length, 0)));
    return rate * fraction + last * (1 - fraction);
  });
}

Schedule piecewise(std::vector<std::pair<std::int64_t, double>> rates) {
  if (rates.empty() || rates[0].first != 0)
    fail(ErrorCode::invalid_argument, "a piecewise schedule must start at step 0");
  for (std::size_t i = 0; i < rates.size(); ++i) {
    require_range("the learning rate", rates[i].second);
    if (i > 0) require_at_least("a schedule's next step", rates[i].first, rates[i - 1].first + 1);
  }
  return Schedule([rates = std::move(rates)](const Variable& t, const Variable&) {
    Variable rate = make_constant(t, rates[0].second);
    for (const auto& [start, value] : std::span(rates).subspan(1))
      rate = where(t < start, rate, value);
    return rate;
  });
}

Schedule cycle(double low, double high, std::int64_t length, CycleOptions options) {
  require_range("the low learning rate", low);
  require_range("the high learning rate", high);
  require_range("the annealing factor", options.annealing_factor);
  require_at_least("the annealing length", options.annealing_length, 0);
  require_at_least("a cycle's length", length, options.annealing_length + 2);
  const auto triangle = static_cast<double>(length - options.annealing_length);
  return Schedule([=](const Variable& t, const Variable&) {
    const Variable cycle_step = t - length * floor(t / length);
    const Variable height = 1 - abs(2 * cycle_step / triangle - 1);
    return where(cycle_step < triangle, low * (1 - height) + high * height,
                 low * pow(options.annealing_factor, cycle_step - triangle));
  });
}

Schedule warm_up(std::int64_t length, Schedule base) {
  require_at_least("the warm-up's length", length, 0);
  if (const std::optional<double> rate = base.fixed()) require_range("the learning rate", *rate);
  if (length == 0) return base;
  return Schedule([length, base = std::move(base)](const Variable& t, const Variable& epoch) {
    return base(t, epoch) * minimum((t + 1) / length, 1);
  });
}

Schedule by_epoch(Schedule base) {
  return Schedule([base = std::move(base)](const Variable&, const Variable& epoch) {
    return base(epoch, epoch);
  });
}

}  // namespace schedule
}  // namespace gradgraph
