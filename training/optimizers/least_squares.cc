// Steps are measured with each parameter scaled by its column of the Jacobian, so that units do not
// matter. A parameter that a step would push across the bound that it lies on is held fixed.

#include "training/optimizers/least_squares.h"

#include <absl/strings/str_format.h>

#include <array>

#include "training/optimizers/residual_objective.h"
#include "training/optimizers/second_order_objective.h"
#include "training/validation.h"

namespace gradgraph {
namespace minimization {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The bounds of each element of the flat vector.
class Box {
 public:
  Box(const FlatObjective& objective, const std::vector<ParameterBounds>& bounds)
      : lower_(objective.size(), -infinity), upper_(objective.size(), infinity) {
    for (const ParameterBounds& entry : bounds) {
      const std::size_t offset = find_offset(objective, entry.parameter);
      const Vector values = entry.parameter.value().to_vector<double>();
      const Vector lower = expand_limit(entry.lower, entry.parameter);
      const Vector upper = expand_limit(entry.upper, entry.parameter);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const bool is_within_bounds = lower[i] <= values[i] && values[i] <= upper[i];
        if (!is_within_bounds)
          fail(ErrorCode::invalid_argument, "element ", i, " of ", entry.parameter, " is ",
               values[i], ", outside its bounds [", lower[i], ", ", upper[i], "]");
        lower_[offset + i] = std::max(lower_[offset + i], lower[i]);
        upper_[offset + i] = std::min(upper_[offset + i], upper[i]);
      }
    }
  }

  Vector project(Vector values) const {
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = std::clamp(values[i], lower_[i], upper_[i]);
    return values;
  }

  /// Sets the scale of each element that cannot move along `direction` to 0. Returns whether that
  /// changed one.
  bool fix_blocked_elements(const Vector& values, const Vector& direction, Vector& scales) const {
    bool has_changed = false;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if ((values[i] <= lower_[i] && direction[i] < 0) ||
          (values[i] >= upper_[i] && direction[i] > 0))
        has_changed |= std::exchange(scales[i], 0) != 0;
    }
    return has_changed;
  }

 private:
  static std::size_t find_offset(const FlatObjective& objective, const Variable& parameter) {
    std::size_t offset = 0;
    for (const Variable& candidate : objective.parameters()) {
      if (candidate.is(parameter)) return offset;
      offset += candidate.shape().element_count();
    }
    fail(ErrorCode::invalid_argument, parameter, " has bounds, but is not a fitted parameter");
  }

  /// Rounded to the parameter's dtype, as its values are.
  static Vector expand_limit(const std::variant<double, Tensor>& limit, const Variable& parameter) {
    const Tensor tensor =
        std::holds_alternative<Tensor>(limit)
            ? std::get<Tensor>(limit)
            : Tensor::full(parameter.shape(), std::get<double>(limit), DType::f64);
    if (tensor.shape() != parameter.shape())
      fail(ErrorCode::shape_mismatch, "a bound of ", parameter, " has shape ", tensor.shape());
    return tensor.cast(parameter.dtype()).to_vector<double>();
  }

  Vector lower_;
  Vector upper_;
};

double compute_scaled_norm(Vector values, const Vector& scales) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= scales[i];
  return std::sqrt(dot(values, values));
}

class TrustRegionSearch {
 public:
  TrustRegionSearch(const ResidualObjective& objective, const LeastSquaresOptions& options,
                    double epsilon)
      : objective_(objective),
        options_(options),
        epsilon_(epsilon),
        box_(objective.get_parameters(), options.bounds),
        solver_(objective.get_parameters().size(), epsilon),
        values_(objective.get_parameters().values()) {}

  LeastSquaresResult run() {
    // Parameters that start near 0 give the first radius no scale.
    constexpr double min_relative_radius = 1e-3;
    result_.loss = objective_.compute_loss(values_);
    result_.evaluations = 1;
    model_ = objective_.linearize(values_);
    if (!std::isfinite(result_.loss) || !model_.is_finite())
      fail(ErrorCode::not_finite, "a residual or its derivative is NaN or infinite at the start");
    scales_ = model_.column_norms;
    radius_ = std::max(compute_scaled_norm(values_, scales_),
                       min_relative_radius * std::sqrt(result_.loss));
    std::optional<LeastSquaresStop> stop;
    while (!stop) stop = iterate();
    result_.stop = *stop;
    objective_.get_parameters().set_values(values_);
    add_standard_errors();
    return result_;
  }

 private:
  std::optional<LeastSquaresStop> iterate() {
    Vector free_scales = fix_uphill_elements(scales_);
    ScaledSvd svd = solver_.decompose(model_, free_scales);
    const double noise = estimate_loss_noise();
    const double tolerance = options_.loss_tolerance * result_.loss + noise;
    const bool can_step = result_.iterations < options_.max_iterations;
    if (svd.get_max_decrease() <= tolerance && is_minimum(tolerance)) {
      if (can_step) try_point(apply_step(svd.compute_step(radius_)), result_.loss + noise);
      return LeastSquaresStop::converged;
    }
    if (!can_step) return LeastSquaresStop::iteration_limit;
    while (box_.fix_blocked_elements(values_, svd.compute_step(radius_), free_scales))
      svd = solver_.decompose(model_, free_scales);
    if (search_region(svd, noise)) return std::nullopt;
    return is_minimum_despite_stall() ? LeastSquaresStop::converged : LeastSquaresStop::stalled;
  }

  /// Shrinks the region until a step lowers the loss. Returns false if rounding errors would hide
  /// the decrease.
  bool search_region(const ScaledSvd& svd, double noise) {
    constexpr double min_accepted_ratio = 1e-4;
    constexpr double poor_ratio = 0.25;
    constexpr double good_ratio = 0.75;
    // The radius must allow a measurable decrease.
    while (model_.predict_decrease(svd.compute_step(radius_)) <
               std::min(100 * noise, svd.get_max_decrease() / 2) &&
           radius_ > 0 && std::isfinite(radius_))
      radius_ *= 4;
    for (bool is_accepted = false; !is_accepted;) {
      const Vector step = svd.compute_step(radius_);
      if (!(model_.predict_decrease(step) > noise)) return false;
      const Vector trial = apply_step(step);
      const double predicted = model_.predict_decrease(add_scaled(trial, -1, values_));
      const double step_norm = compute_scaled_norm(step, scales_);
      const double before = result_.loss;
      is_accepted = predicted > 0 && try_point(trial, before - min_accepted_ratio * predicted);
      if (!is_accepted || before - result_.loss < poor_ratio * predicted) {
        radius_ = std::min(radius_, step_norm) * (is_accepted ? 0.5 : 0.25);
      } else if (before - result_.loss > good_ratio * predicted) {
        radius_ = std::max(radius_, 2 * step_norm);
      }
    }
    return true;
  }

  Vector apply_step(const Vector& step) const { return box_.project(add_scaled(values_, 1, step)); }

  /// Moves to `trial` if its loss is below `loss_limit` and its derivatives are finite.
  bool try_point(const Vector& trial, double loss_limit) try {
    // A scale that falls slowly keeps a parameter from escaping to where it has no effect.
    constexpr double scale_decay = 0.6;
    ++result_.evaluations;
    const double loss = objective_.compute_loss(trial);
    if (!(loss < loss_limit)) return false;
    LinearModel model = objective_.linearize(trial);
    if (!model.is_finite()) return false;
    values_ = trial;
    model_ = std::move(model);
    result_.loss = loss;
    ++result_.iterations;
    for (std::size_t i = 0; i < scales_.size(); ++i)
      scales_[i] = std::max(model_.column_norms[i], scale_decay * scales_[i]);
    return true;
  } catch (const Error& error) {
    if (!is_domain_error(error)) throw;
    return false;
  }

  Vector fix_uphill_elements(Vector scales) const {
    box_.fix_blocked_elements(values_, scale_vector(model_.gradient, -1), scales);
    return scales;
  }

  /// The rounding error of the loss, from independent errors in the residuals.
  double estimate_loss_noise() const {
    const double error = epsilon_ * compute_scaled_norm(values_, model_.column_norms);
    const auto count = static_cast<double>(std::max<std::int64_t>(model_.residual_count, 1));
    return 4 * (std::numeric_limits<double>::epsilon() * result_.loss +
                error * (std::sqrt(result_.loss / count) + error));
  }

  /// Whether the derivatives by a parameter have underflowed to 0, other than through a bound.
  bool is_on_plateau() const {
    if (result_.loss == 0 || fix_uphill_elements(scales_) != scales_) return false;
    for (std::size_t i = 0; i < scales_.size(); ++i) {
      if (model_.column_norms[i] == 0 && scales_[i] > 0) return true;
    }
    return false;
  }

  /// With unit columns, so that a parameter on its way to a plateau does not count as redundant.
  bool is_minimum(double tolerance) const {
    const ScaledSvd svd = solver_.decompose(model_, fix_uphill_elements(model_.column_norms));
    return svd.get_max_decrease() <= tolerance && !is_on_plateau();
  }

  bool is_minimum_despite_stall() const {
    // Cancellation within the residuals can hide a decrease that exceeds the estimated noise.
    const double hidden_decrease = std::sqrt(epsilon_) * result_.loss + 100 * estimate_loss_noise();
    if (is_minimum(hidden_decrease)) return true;
    // Where the Jacobian is singular at a minimum, only each parameter alone predicts no decrease.
    const Vector norms = fix_uphill_elements(model_.column_norms);
    for (std::size_t i = 0; i < norms.size(); ++i) {
      if (norms[i] > 0 && std::abs(model_.gradient[i]) > norms[i] * std::sqrt(hidden_decrease))
        return false;
    }
    return !is_on_plateau();
  }

  void add_standard_errors() {
    const std::int64_t size = std::ssize(values_);
    const auto degrees_of_freedom = static_cast<double>(model_.residual_count - size);
    const double variance = degrees_of_freedom > 0
                                ? dot(model_.residuals, model_.residuals) / degrees_of_freedom
                                : infinity;
    const Vector covariance =
        solver_.decompose(model_, model_.column_norms).compute_covariance(variance);
    result_.covariance = Tensor::from(covariance, {size, size});
    result_.parameters = objective_.get_parameters().parameters();
    std::size_t index = 0;
    for (const Variable& parameter : result_.parameters) {
      Tensor& errors = result_.standard_errors.emplace_back(
          Tensor::uninitialized(parameter.shape(), DType::f64));
      for (double& error : errors.mutable_values<double>())
        error = std::sqrt(covariance[index++ * (size + 1)]);
    }
  }

  const ResidualObjective& objective_;
  const LeastSquaresOptions& options_;
  double epsilon_;
  Box box_;
  ScaledSvd::Solver solver_;
  Vector values_;
  LinearModel model_;
  Vector scales_;
  double radius_ = 0;
  LeastSquaresResult result_;
};

}  // namespace
}  // namespace minimization

LeastSquaresResult minimize_least_squares(const Input& residuals, Feeds feeds,
                                          const LeastSquaresOptions& options) {
  require_at_least("max_iterations", options.max_iterations, 0);
  require_range("loss_tolerance", options.loss_tolerance);
  if (!(options.loss_scale > 0) || std::isinf(options.loss_scale))
    fail(ErrorCode::invalid_argument, "loss_scale must be positive and finite, not ",
         options.loss_scale);
  const minimization::ResidualObjective objective(residuals, std::move(feeds), options);
  const FlatObjective& parameters = objective.get_parameters();
  const double epsilon =
      std::max(get_machine_epsilon(parameters.parameters()), get_machine_epsilon({residuals}));
  const std::vector<double> start = parameters.values();
  try {
    return minimization::TrustRegionSearch(objective, options, epsilon).run();
  } catch (...) {
    parameters.set_values(start);
    throw;
  }
}

std::string to_string(const LeastSquaresResult& result) {
  constexpr std::array stops{"converged", "reached the limit of iterations",
                             "stalled without reaching a verified minimum"};
  return absl::StrFormat("%s: loss %.9g, %d iterations, %d evaluations",
                         stops.at(static_cast<std::size_t>(result.stop)), result.loss,
                         result.iterations, result.evaluations);
}

}  // namespace gradgraph
