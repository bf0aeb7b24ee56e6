// L-BFGS runs until it stalls. A stall does not imply a minimum, since the curvature estimate knows
// only the directions of recent steps. So Newton's method continues from there, and it alone
// decides on convergence.

#include "training/optimizers/lbfgs.h"

#include <absl/strings/str_format.h>

#include <array>
#include <deque>
#include <ranges>

#include "training/optimizers/newton_step.h"
#include "training/optimizers/second_order_objective.h"
#include "training/validation.h"

namespace gradgraph {
namespace minimization {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// A step along the negative gradient, of length at most 1. A large relative change could land on a
/// plateau, and the line search extends a step that is too short.
Vector make_first_step(const Point& point) {
  constexpr double max_relative_change = 0.1;
  constexpr double min_length = 1e-6;
  const Vector unit =
      scale_vector(point.gradient, -1 / std::sqrt(dot(point.gradient, point.gradient)));
  double magnitude = 0;
  for (std::size_t i = 0; i < unit.size(); ++i) magnitude += std::abs(unit[i] * point.values[i]);
  return scale_vector(
      unit, magnitude == 0 ? 1 : std::clamp(max_relative_change * magnitude, min_length, 1.0));
}

/// The limited-memory estimate of the inverse Hessian.
class CurvatureHistory {
 public:
  explicit CurvatureHistory(std::int64_t capacity) : capacity_(capacity) {}

  void add_step(const Point& from, const Point& to) {
    Step step{add_scaled(to.values, -1, from.values), add_scaled(to.gradient, -1, from.gradient)};
    step.product = dot(step.value_change, step.gradient_change);
    if (!(step.product > 0)) return;  // It would make the estimate indefinite.
    steps_.push_back(std::move(step));
    if (std::ssize(steps_) > capacity_) steps_.pop_front();
  }

  /// The two-loop recursion.
  Vector compute_direction(const Point& point) const {
    if (steps_.empty()) return make_first_step(point);
    Vector direction = scale_vector(point.gradient, -1);
    Vector weights;
    for (const Step& step : std::views::reverse(steps_)) {
      weights.push_back(dot(step.value_change, direction) / step.product);
      direction = add_scaled(std::move(direction), -weights.back(), step.gradient_change);
    }
    const Step& last = steps_.back();
    direction = scale_vector(std::move(direction),
                             last.product / dot(last.gradient_change, last.gradient_change));
    for (const Step& step : steps_) {
      const double weight = weights.back() - dot(step.gradient_change, direction) / step.product;
      direction = add_scaled(std::move(direction), weight, step.value_change);
      weights.pop_back();
    }
    return direction;
  }

 private:
  struct Step {
    Vector value_change;
    Vector gradient_change;
    double product = 0;
  };

  std::int64_t capacity_;
  std::deque<Step> steps_;
};

class Minimizer {
 public:
  Minimizer(const FlatObjective& objective, const LbfgsOptions& options)
      : original_(objective), objective_(&objective), options_(options) {}

  LbfgsResult run() {
    start_ = current_ = evaluate(original_.values());
    if (!std::isfinite(start_.loss))
      fail(ErrorCode::not_finite, "the loss or its gradient is NaN or infinite at the start");
    result_.stop = run_lbfgs() ? run_newton() : LbfgsStop::iteration_limit;
    original_.set_values(current_.values);
    result_.loss = current_.loss;
    result_.largest_gradient = find_max_abs(current_.gradient);
    return result_;
  }

 private:
  /// Returns false at the iteration limit.
  bool run_lbfgs() {
    // By then, Newton's method is the cheaper way to finish a small problem.
    const auto size = static_cast<std::int64_t>(original_.size());
    const std::int64_t handover_iteration = 100 + size * std::min<std::int64_t>(size, 1 << 20);
    CurvatureHistory history(options_.memory);
    while (!is_gradient_small() && result_.iterations < handover_iteration) {
      if (result_.iterations == options_.most_iterations) return false;
      Point next = search(history.compute_direction(current_), 0);
      if (next.loss >= current_.loss) break;
      ++result_.iterations;
      history.add_step(current_, next);
      const double before = std::exchange(current_, std::move(next)).loss;
      if (before - current_.loss <= options_.loss_tolerance * std::abs(before)) break;
    }
    return true;
  }

  LbfgsStop run_newton() {
    original_.set_values(current_.values);
    const Point stalled = current_;
    const SecondOrderObjective second_order(original_);
    objective_ = &second_order.get_objective();
    current_ = evaluate(objective_->values());
    std::optional<LbfgsStop> stop;
    while (!stop) stop = take_newton_step(second_order);
    objective_ = &original_;
    current_ = evaluate(current_.values);
    if (std::isfinite(current_.loss)) return *stop;
    current_ = stalled;  // The refined point is outside the range of the graph's dtype.
    return LbfgsStop::line_search_failed;
  }

  std::optional<LbfgsStop> take_newton_step(const SecondOrderObjective& second_order) {
    // Rounding leaves a valley of minima with a slightly negative curvature.
    constexpr double curvature_tolerance = 1e-7;
    const auto multiply_hessian = [&](const Vector& direction) {
      ++product_count_;
      return second_order.multiply_hessian(current_.values, direction);
    };
    const NewtonStep step = compute_newton_step(multiply_hessian, current_, get_product_limit());
    const double noise = estimate_loss_noise(step);
    const bool is_near_minimum =
        step.is_solved && step.negative_curvature >= -curvature_tolerance && !is_on_plateau(step);
    if (is_near_minimum && step.predicted_decrease <= get_decrease_tolerance() + noise) {
      Point last = evaluate(add_scaled(current_.values, 1, step.direction));
      if (last.loss <= current_.loss) current_ = std::move(last);
      return get_convergence_reason();
    }
    if (result_.iterations == options_.most_iterations || product_count_ / 5 > get_product_limit())
      return LbfgsStop::iteration_limit;

    for (const Vector& direction : {step.direction, make_escape_direction(step)}) {
      if (find_max_abs(direction) == 0) continue;
      Point next = search(direction, noise);
      if (next.loss >= current_.loss - noise) continue;
      current_ = std::move(next);
      ++result_.iterations;
      return std::nullopt;
    }
    // Cancellation within the loss can hide a decrease that exceeds the estimated noise.
    const double epsilon = get_machine_epsilon(objective_->parameters());
    const double hidden_decrease =
        2 * noise + std::sqrt(epsilon) * std::abs(current_.loss) + epsilon * step.sensitivity;
    return is_near_minimum && step.predicted_decrease <= hidden_decrease
               ? get_convergence_reason()
               : LbfgsStop::line_search_failed;
  }

  /// Whether the loss only levels off as a parameter grows: the step is then not small although the
  /// decrease is, or the derivatives have underflowed.
  bool is_on_plateau(const NewtonStep& step) const {
    constexpr double max_relative_step = 1e-3;
    for (std::size_t i = 0; i < step.direction.size(); ++i) {
      if (std::abs(step.direction[i]) >
          max_relative_step * std::max(std::abs(current_.values[i]), 1.0))
        return true;
    }
    return current_.loss != 0 && std::ranges::any_of(step.flat_indices, [&](std::size_t i) {
             return current_.values[i] != start_.values[i];
           });
  }

  /// The direction of negative curvature, oriented downhill, or an empty vector.
  Vector make_escape_direction(const NewtonStep& step) const {
    constexpr double first_relative_step = 0.01;
    if (step.negative_curvature == 0) return {};
    const Vector& direction = step.negative_direction;
    double relative_size = 0;
    for (std::size_t i = 0; i < direction.size(); ++i) {
      relative_size = std::max(
          relative_size, std::abs(direction[i]) / std::max(std::abs(current_.values[i]), 1.0));
    }
    return scale_vector(direction, std::copysign(first_relative_step / relative_size,
                                                 -dot(direction, current_.gradient)));
  }

  /// The rounding error of the loss, were it a sum of squared residuals.
  double estimate_loss_noise(const NewtonStep& step) const {
    const double error = 4 * get_machine_epsilon(objective_->parameters());
    const double loss = std::abs(current_.loss);
    return error *
           (loss + std::sqrt(loss) * std::sqrt(step.sensitivity) + error * step.sensitivity);
  }

  double get_decrease_tolerance() const {
    const double loss = std::abs(current_.loss);
    const double tolerance =
        loss * std::max(options_.loss_tolerance, get_machine_epsilon(original_.parameters()));
    if (!is_gradient_small()) return tolerance;
    // Where the minimum is 0, the loss itself gives no scale.
    const double min_loss = std::numeric_limits<double>::epsilon() * (start_.loss - current_.loss);
    return std::max(tolerance, options_.gradient_tolerance * std::max(loss, min_loss));
  }

  /// Of one linear solve. All solves together get five times as many.
  std::int64_t get_product_limit() const {
    return std::max<std::int64_t>(options_.most_iterations, max_dense_size);
  }

  bool is_gradient_small() const {
    return find_max_abs(current_.gradient) <= options_.gradient_tolerance;
  }

  LbfgsStop get_convergence_reason() const {
    return is_gradient_small() ? LbfgsStop::small_gradient : LbfgsStop::small_change;
  }

  Point search(const Vector& direction, double loss_noise) {
    return search_line([this](Vector values) { return evaluate(std::move(values)); }, current_,
                       direction, loss_noise);
  }

  Point evaluate(Vector values) {
    Point point{std::move(values), Vector(objective_->size()), infinity};
    const bool is_start = result_.evaluations++ == 0;
    try {
      const double loss = (*objective_)(point.values, point.gradient);
      if (std::isfinite(loss) && std::isfinite(dot(point.gradient, point.gradient)))
        point.loss = loss;
    } catch (const Error& error) {
      if (is_start || !is_domain_error(error)) throw;
    }
    return point;
  }

  const FlatObjective& original_;
  /// The original, or its f64 copy during the Newton phase.
  const FlatObjective* objective_;
  const LbfgsOptions& options_;
  Point start_;
  Point current_;
  std::int64_t product_count_ = 0;
  LbfgsResult result_;
};

}  // namespace
}  // namespace minimization

LbfgsResult minimize(const FlatObjective& objective, const LbfgsOptions& options) {
  require_at_least("most_iterations", options.most_iterations, 0);
  require_at_least("the memory", options.memory, 1);
  require_range("the gradient tolerance", options.gradient_tolerance);
  require_range("the loss tolerance", options.loss_tolerance);
  const std::vector<double> start = objective.values();
  try {
    return minimization::Minimizer(objective, options).run();
  } catch (...) {
    objective.set_values(start);
    throw;
  }
}

LbfgsResult minimize(const Input& loss, Feeds feeds, const LbfgsOptions& options) {
  return minimize(FlatObjective(loss, std::move(feeds)), options);
}

std::string to_string(const LbfgsResult& result) {
  constexpr std::array stops{"converged to a small gradient", "converged to a steady loss",
                             "reached the limit of iterations",
                             "stalled without reaching a verified minimum"};
  return absl::StrFormat("%s: loss %.9g, largest gradient %.3g, %d iterations, %d evaluations",
                         stops.at(static_cast<std::size_t>(result.stop)), result.loss,
                         result.largest_gradient, result.iterations, result.evaluations);
}

}  // namespace gradgraph
