// Learning rate schedules. A schedule is graph ops, so it is saved with the
// graph and costs no new plan.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include "../../graph/variable.h"

namespace gradgraph {

/// What an optimizer's `learning_rate` holds.
class Schedule {
 public:
  /// Builds the rate from two f64 scalars: the updates and the epochs done so far.
  using Function = std::function<Variable(const Variable& step, const Variable& epoch)>;

  /// A fixed rate.
  Schedule(double rate);
  /// Whatever this scalar holds at each step: a placeholder, or state that a listener sets.
  Schedule(const Variable& rate);
  /// A rate of your own. In a step where it is negative or not finite, the step throws.
  explicit Schedule(Function function) : function_(std::move(function)) {}

  /// Adds the ops of the rate, an f64 scalar.
  Variable operator()(const Variable& step, const Variable& epoch) const;
  /// The rate after this many updates and epochs.
  double at(std::int64_t step, std::int64_t epoch = 0) const;
  /// The rate, if it was given as a number.
  std::optional<double> fixed() const { return fixed_; }

 private:
  Function function_;
  std::optional<double> fixed_;
};

/// Below, t counts the updates done so far. Invalid arguments throw.
namespace schedule {

/// rate * factor^floor(t / period).
Schedule step(double rate, double factor, std::int64_t period);
/// rate * factor^t.
Schedule exponential(double rate, double factor);
/// rate / (1 + gamma * t)^power.
Schedule inverse(double rate, double gamma, double power = 1);
/// rate * (1 - t / length)^power, and 0 from `length` on.
Schedule polynomial(double rate, std::int64_t length, double power = 1);
/// rate / (1 + exp(-gamma * (t - middle))), which falls if gamma is negative.
Schedule sigmoid(double rate, double gamma, std::int64_t middle);
/// Half a cosine from `rate` down to `last`, which holds from `length` on.
Schedule cosine(double rate, std::int64_t length, double last = 0);
/// Each pair is a t and the rate from then on. They start at 0 and ascend.
Schedule piecewise(std::vector<std::pair<std::int64_t, double>> rates);

struct CycleOptions {
  /// The last steps of each cycle, in which the rate falls below `low`.
  std::int64_t annealing_length = 0;
  /// What each of those multiplies the rate by.
  double annealing_factor = 0.1;
};

/// In each `length` steps, a straight line from `low` up to `high` and one back down.
Schedule cycle(double low, double high, std::int64_t length, CycleOptions options = {});

/// `base`, times (t + 1) / length during the first `length` steps.
Schedule warm_up(std::int64_t length, Schedule base);
/// `base`, with t counting the epochs that `fit` has finished.
Schedule by_epoch(Schedule base);

}  // namespace schedule
}  // namespace gradgraph
