#include "ops/ode.h"

#include <array>

#include "ops/arithmetic.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/scan.h"
#include "ops/shaping.h"
#include "ops/solver_parts.h"

namespace gradgraph {
namespace {

constexpr std::size_t stage_count = 7;
using Weights = std::array<double, stage_count>;

// The Butcher tableau without its first stage. The last row is also the fifth-order solution.
constexpr std::array<double, stage_count - 1> stage_times{0.2, 0.3, 0.8, 8.0 / 9, 1, 1};
constexpr std::array<Weights, stage_count - 1> stage_weights{{
    {0.2},
    {3.0 / 40, 9.0 / 40},
    {44.0 / 45, -56.0 / 15, 32.0 / 9},
    {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729},
    {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656},
    {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84},
}};
/// The difference between the solutions of orders five and four.
constexpr Weights error_weights{71.0 / 57600,      0,          -71.0 / 16695, 71.0 / 1920,
                                -17253.0 / 339200, 22.0 / 525, -1.0 / 40};

Variable sum_weighted(const Variables& slopes, const Weights& weights) {
  Variables terms;
  for (std::size_t i = 0; i < slopes.size(); ++i) {
    if (weights[i] != 0) terms.push_back(weights[i] * slopes[i]);
  }
  return add_n(terms);
}

/// What passes from step to step. The time and the step size are f64 scalars.
struct Progress {
  static constexpr std::size_t size = 4;
  static Progress from_carries(const Variables& carries) {
    return {carries[0], carries[1], carries[2], carries[3]};
  }
  Variables to_carries() const { return {time, state, slope, step_size}; }

  Variable time;
  Variable state;
  Variable slope;
  Variable step_size;
};

class Integrator {
 public:
  Integrator(const TracedFunction& derivative, const OdeOptions& options)
      : derivative_(derivative), options_(options) {}

  /// The first step changes the state by about 1%.
  Progress start(const Variable& time, const Variable& state) const {
    const Variable slope = evaluate(time, state);
    const Variable state_norm = compute_norm(state, abs(state));
    const Variable slope_norm = compute_norm(slope, abs(state));
    const Variable is_measurable = logical_and(state_norm > 1e-5, slope_norm > 1e-5);
    return {time, state, slope, where(is_measurable, 0.01 * state_norm / slope_norm, 1e-6)};
  }

  /// Takes at least one step, so that an interval of length 0 has a gradient too. The carries are
  /// the progress, the number of steps, and whether `end_time` is still ahead.
  Progress integrate(const Progress& initial, const Variable& end_time) const {
    Variables carries = initial.to_carries();
    carries.push_back(end_time.graph().constant(Tensor::zeros({}, DType::i64)));
    carries.push_back(end_time.graph().constant(Tensor::scalar(true)));
    return Progress::from_carries(while_loop(
        [](const Variables& current) { return current.back(); },
        [&](const Variables& current) { return attempt_step(current, end_time); }, carries));
  }

 private:
  struct Step {
    Variable state;
    Variable slope;
    Variable error;
  };

  Variable evaluate(const Variable& time, const Variable& state) const {
    return derivative_({cast(time, state.dtype()), state});
  }

  /// The largest element of `x` in units of the tolerance, without a gradient.
  Variable compute_norm(const Variable& x, const Variable& magnitude) const {
    const Variable tolerance =
        options_.absolute_tolerance + options_.relative_tolerance * magnitude;
    return stop_gradient(
        cast(maximum(max(multiply_or_zero(abs(x), 1 / tolerance)), 0), DType::f64));
  }

  Step compute_step(const Progress& from, const Variable& duration) const {
    const Variable factor = cast(duration, from.state.dtype());
    Variables slopes{from.slope};
    Variable state;
    for (std::size_t i = 0; i < stage_times.size(); ++i) {
      state = from.state + factor * sum_weighted(slopes, stage_weights[i]);
      slopes.push_back(evaluate(from.time + stage_times[i] * duration, state));
    }
    return {state, slopes.back(), factor * sum_weighted(slopes, error_weights)};
  }

  /// A rejected step may have overflowed, and NaN would then reach the gradient through a matmul.
  /// So the gradient comes from a branch that repeats an accepted step, which a run otherwise
  /// skips.
  Variables select_step(const Variable& is_accepted, const Progress& from, const Variable& duration,
                        const Step& step) const {
    const Variables repeated = cond(
        is_accepted,
        [&] {
          const LocationScope location(location_);
          const Step again = compute_step(from, duration);
          return Variables{again.state, again.slope};
        },
        [&] { return Variables{from.state, from.slope}; });
    return {make("recall", {repeated[0], where(is_accepted, step.state, from.state)}),
            make("recall", {repeated[1], where(is_accepted, step.slope, from.slope)})};
  }

  Variables attempt_step(const Variables& carries, const Variable& end_time) const {
    constexpr double safety_factor = 0.9;
    constexpr double min_growth = 0.2;
    constexpr double max_growth = 10;
    const LocationScope location(location_);
    const Progress from = Progress::from_carries(carries);
    const Variable& step_count = carries[Progress::size];
    const Variable remaining = end_time - from.time;
    const Variable step_size = minimum(from.step_size, options_.max_step_size);
    const Variable is_last = abs(remaining) <= step_size;
    const Variable duration = where(is_last, remaining, sign(remaining) * step_size);

    const Step step = compute_step(from, duration);
    const Variable error = compute_norm(step.error, maximum(abs(from.state), abs(step.state)));
    const Variable is_accepted = error <= 1;
    const Variable is_done = logical_and(is_accepted, is_last);
    const Variable growth = where(is_nan(error), min_growth,
                                  clip(safety_factor * pow(error, -0.2), min_growth, max_growth));
    // A step that was shortened to end on time does not shorten the next one.
    const Variable next_size =
        stop_gradient(maximum(abs(duration) * growth, where(is_done, step_size, 0)));
    const Variables selected = select_step(is_accepted, from, duration, step);
    const Variable time =
        where(is_done, end_time, where(is_accepted, from.time + duration, from.time));

    const Variable can_advance = abs(from.time + next_size - from.time) > 0;
    Variable is_ahead =
        fail_run_if(logical_not(is_done), logical_not(logical_or(is_done, can_advance)),
                    "solve_ode: the step size underflowed at a singularity or a non-finite value");
    is_ahead = fail_run_if(is_ahead, logical_and(is_ahead, step_count + 1 >= options_.max_steps),
                           absl::StrCat("solve_ode exceeded max_steps (", options_.max_steps,
                                        "), as it does on a stiff problem"));
    return {time, selected[0], selected[1], next_size, step_count + 1, is_ahead};
  }

  const TracedFunction& derivative_;
  const OdeOptions& options_;
  std::source_location location_ = CallSite::current();
};

void check_arguments(const Variable& initial_state, const Variable& times,
                     const OdeOptions& options) {
  if (!is_floating(initial_state.dtype()) || is_narrow_float(initial_state.dtype()))
    fail(ErrorCode::dtype_mismatch, "solve_ode: initial_state must be f32 or f64, not ",
         initial_state);
  if (!compatible(times.shape(), {Dim()}) || times.shape() == Shape{0})
    fail(ErrorCode::shape_mismatch, "solve_ode: times must be a list of at least one time, not ",
         times);
  require_tolerances("solve_ode", options.relative_tolerance, options.absolute_tolerance);
  if (options.max_steps < 1 || !(options.max_step_size > 0))
    fail(ErrorCode::invalid_argument, "solve_ode: max_steps ", options.max_steps,
         " and max_step_size ", options.max_step_size, " must be positive");
}

}  // namespace

Variable solve_ode(const OdeFunction& derivative, const Input& initial_state, const Input& times,
                   const OdeOptions& options) {
  check_arguments(initial_state, times, options);
  const Variable wide_times = cast(times, DType::f64);
  const Variable start_time = select(wide_times, 0, 0);
  const TracedFunction traced(
      [&](const Variables& arguments) { return derivative(arguments[0], arguments[1]); },
      {cast(start_time, initial_state.dtype()), initial_state}, "solve_ode: the derivative");
  const Integrator integrator(traced, options);
  const auto step = [&, call_location = CallSite::current()](const Variables& carries,
                                                             const Variables& end_time) {
    const LocationScope location(call_location);
    const Progress next = integrator.integrate(Progress::from_carries(carries), end_time[0]);
    return ScanResult{next.to_carries(), {next.state}};
  };
  return scan(step, integrator.start(start_time, initial_state).to_carries(), {wide_times})
      .outputs[0];
}

}  // namespace gradgraph
