#include "training/optimizers/line_search.h"

#include <optional>

namespace gradgraph::minimization {
namespace {

struct Trial {
  Point point;
  /// The multiple of the direction, and the loss's derivative with respect to it.
  double step = 0;
  double slope = 0;
};

/// The minimizer of the cubic through two trials and their slopes, kept away from both ends.
double interpolate_step(const Trial& a, const Trial& b) {
  const double width = b.step - a.step;
  const double theta = a.slope + b.slope - 3 * (b.point.loss - a.point.loss) / width;
  const double root = std::copysign(std::sqrt(theta * theta - a.slope * b.slope), width);
  const double fraction = 1 - (b.slope + root - theta) / (b.slope - a.slope + 2 * root);
  return a.step + width * (std::isfinite(fraction) ? std::clamp(fraction, 0.1, 0.9) : 0.25);
}

}  // namespace

Point search_line(absl::FunctionRef<Point(Vector)> evaluate, const Point& start,
                  const Vector& direction, double loss_noise) {
  constexpr double decrease_factor = 1e-4;
  constexpr double curvature_factor = 0.9;
  constexpr int max_trials = 30;
  const double start_slope = dot(start.gradient, direction);
  Trial low{start, 0, start_slope};
  std::optional<Trial> bound;  // Once it is set, a minimum lies between it and `low`.
  for (int count = 0; count < max_trials && start_slope <= 0; ++count) {
    const double step = bound ? interpolate_step(low, *bound) : std::max(1.0, 4 * low.step);
    Trial trial{evaluate(add_scaled(start.values, step, direction)), step};
    trial.slope = dot(trial.point.gradient, direction);
    const double loss = trial.point.loss - loss_noise;
    if (loss > start.loss + decrease_factor * step * start_slope || loss >= low.point.loss) {
      bound = std::move(trial);
      continue;
    }
    if (std::abs(trial.slope) <= -curvature_factor * start_slope) return std::move(trial.point);
    if (trial.slope * (step - low.step) > 0) bound = std::move(low);
    low = std::move(trial);
  }
  return std::move(low.point);
}

}  // namespace gradgraph::minimization
