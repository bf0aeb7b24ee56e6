#include "autodiff/root.h"

#include <cmath>

#include "autodiff/derivatives.h"
#include "autodiff/gradients.h"
#include "ops/arithmetic.h"
#include "ops/control_flow.h"
#include "ops/decomposition.h"
#include "ops/extent.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"
#include "ops/solver_parts.h"

namespace gradgraph {
namespace {

double get_epsilon(DType dtype) { return dtype == DType::f64 ? 0x1p-52 : 0x1p-23; }
/// The rounding error of a residual, in units of the machine epsilon.
constexpr double rounding_factor = 100;

/// The residual and its Jacobian at a point.
struct Linearization {
  Linearization(const TracedFunction& residual, const Variable& point, const Variables& captured) {
    const Variable x = identity(point);
    const Extent size = element_count(extents(x));
    value = residual.call({x}, captured);
    matrix = reshaped(jacobian(value, x), {size, size});
  }

  Variable value;
  Variable matrix;
};

/// `solve` for a vector of any shape.
Variable solve_flattened(const Variable& matrix, const Variable& vector) {
  return reshape(solve(matrix, reshaped(vector, {extent(matrix, 0)})), shape_of(vector));
}

class NewtonSolver {
 public:
  NewtonSolver(const TracedFunction& residual, DType dtype, const RootOptions& options)
      : residual_(residual),
        rounding_error_(rounding_factor * get_epsilon(dtype)),
        relative_tolerance_(options.relative_tolerance.value_or(std::sqrt(get_epsilon(dtype)))),
        absolute_tolerance_(options.absolute_tolerance.value_or(rounding_error_)),
        max_iterations_(options.max_iterations) {
    require_tolerances("find_root", relative_tolerance_, absolute_tolerance_);
    if (max_iterations_ < 1)
      fail(ErrorCode::invalid_argument, "find_root: max_iterations must be at least 1, not ",
           max_iterations_);
  }

  /// The carries are x, the number of iterations, and whether another is needed.
  Variable solve_from(const Variable& guess) const {
    return while_loop([](const Variables& carries) { return carries[2]; },
                      [&](const Variables& carries) { return iterate(carries[0], carries[1]); },
                      {guess, guess.graph().constant(Tensor::zeros({}, DType::i64)),
                       guess.graph().constant(Tensor::scalar(true))})[0];
  }

 private:
  Variables iterate(const Variable& x, const Variable& iteration) const {
    const LocationScope location(location_);
    const Linearization linearization(residual_, x, residual_.get_captured());
    const Variable step = -solve_flattened(linearization.matrix, linearization.value);
    const Variable tolerance =
        absolute_tolerance_ + relative_tolerance_ * abs(x) + rounding_error_ * max(abs(x));
    // An infinite derivative gives a step of 0 at any residual.
    const Variable is_small = logical_and(
        all(abs(step) <= tolerance),
        logical_or(all(is_finite(linearization.matrix)), all(linearization.value == 0)));
    const Variable needs_more = logical_not(is_small);
    const Variable fraction = search_line(x, step, max(abs(linearization.value)), needs_more);
    return {x + fraction * step, iteration + 1,
            fail_run_if(needs_more, logical_and(needs_more, iteration + 1 >= max_iterations_),
                        absl::StrCat("find_root did not converge within max_iterations (",
                                     max_iterations_, ")"))};
  }

  /// The fraction of the step, halved until the residual's norm does not grow.
  Variable search_line(const Variable& x, const Variable& step, const Variable& residual_norm,
                       const Variable& is_enabled) const {
    constexpr double min_fraction = 0x1p-60;
    const auto is_too_long = [&](const Variables& fraction) {
      const LocationScope location(location_);
      const Variable is_acceptable = max(abs(residual_({x + fraction[0] * step}))) <= residual_norm;
      return logical_and(logical_and(is_enabled, fraction[0] > min_fraction),
                         logical_not(is_acceptable));
    };
    return while_loop(is_too_long,
                      [](const Variables& fraction) { return Variables{0.5 * fraction[0]}; },
                      {make_scalar_like(x, 1)})[0];
  }

  const TracedFunction& residual_;
  double rounding_error_;
  double relative_tolerance_;
  double absolute_tolerance_;
  std::int64_t max_iterations_;
  std::source_location location_ = CallSite::current();
};

Variables select_floats(Variables variables) {
  std::erase_if(variables, [](const Variable& x) { return !is_floating(x.dtype()); });
  return variables;
}

}  // namespace

Variable find_root(const std::function<Variable(const Variable&)>& residual, const Input& guess,
                   const RootOptions& options) {
  if (!is_floating(guess.dtype()) || is_narrow_float(guess.dtype()))
    fail(ErrorCode::dtype_mismatch, "find_root: guess must be f32 or f64, not ", guess);
  const TracedFunction traced([&](const Variables& x) { return residual(x[0]); }, {guess},
                              "find_root: the residual");
  const Variable root =
      stop_gradient(NewtonSolver(traced, guess.dtype(), options).solve_from(guess));
  // The rule reads the root, so higher derivatives apply the rule again.
  const auto differentiate_implicitly = [&, call_location =
                                                CallSite::current()](const Variable& upstream) {
    const LocationScope location(call_location);
    Variables captured;
    for (const Variable& outer : traced.get_captured()) captured.push_back(identity(outer));
    const Linearization linearization(traced, root, captured);
    return gradients(linearization.value, select_floats(captured),
                     -solve_flattened(matrix_transpose(linearization.matrix), upstream));
  };
  return custom_gradient(root, select_floats(traced.get_captured()), differentiate_implicitly);
}

}  // namespace gradgraph
