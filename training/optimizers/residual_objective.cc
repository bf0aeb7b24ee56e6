#include "training/optimizers/residual_objective.h"

#include "autodiff/derivatives.h"
#include "ops/arithmetic.h"
#include "ops/creation.h"
#include "ops/decomposition.h"
#include "ops/extent.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "ops/math.h"
#include "ops/reduction.h"
#include "ops/rules.h"
#include "ops/shaping.h"

namespace gradgraph::minimization {
namespace {

Variable flatten_to_f64(const Variable& residuals) {
  if (!is_floating(residuals.dtype()))
    fail(ErrorCode::dtype_mismatch, "the residuals ", residuals, " must be floating point");
  return cast(reshape(residuals, {-1}), DType::f64);
}

/// Each residual's loss, and the derivative of that by the residual's square.
std::pair<Variable, Variable> apply_loss(const Variable& r, const LeastSquaresOptions& options) {
  const double scale = options.loss_scale;
  switch (options.loss) {
    case ResidualLoss::squared: break;
    case ResidualLoss::huber:
      return {where(abs(r) <= scale, square(r), scale * (2 * abs(r) - scale)),
              scale / maximum(abs(r), scale)};
    case ResidualLoss::soft_l1: {
      const Variable root = sqrt(1 + square(r / scale));
      return {2 * square(r) / (root + 1), 1 / root};
    }
    case ResidualLoss::cauchy:
      return {scale * scale * log1p(square(r / scale)), 1 / (1 + square(r / scale))};
  }
  return {square(r), ones_like(r)};
}

/// One matrix over all parameters, from one vectorized forward pass.
Variable compute_joint_jacobian(const Variable& residuals, const FlatObjective& objective) {
  const Variable direction = identity(make_filled(residuals, {objective.size()}, 0));
  Variables tangents;
  std::int64_t offset = 0;
  for (const Variable& parameter : objective.parameters()) {
    const std::int64_t count = parameter.shape().element_count();
    tangents.push_back(cast(reshape(slice_axis(direction, 0, offset, count), parameter.shape()),
                            parameter.dtype()));
    offset += count;
  }
  return jacobian(jvp(residuals, objective.parameters(), tangents), direction, Sweep::forward);
}

}  // namespace

ResidualObjective::ResidualObjective(const Variable& residuals, Feeds feeds,
                                     const LeastSquaresOptions& options)
    : loss_(sum(apply_loss(flatten_to_f64(residuals), options).first)),
      parameters_(loss_, {}, {.parameters = options.parameters, .executor = options.executor}),
      feeds_(std::move(feeds)),
      executor_(residuals.graph(), options.executor) {
  const Variable r = flatten_to_f64(residuals);
  const Variable system = concat({compute_joint_jacobian(r, parameters_), expand_dims(r, 1)}, 1);
  model_fetches_ = {qr(system * expand_dims(sqrt(apply_loss(r, options).second), 1)).r,
                    element_count(r)};
}

double ResidualObjective::compute_loss(const Vector& values) const {
  parameters_.set_values(values);
  return executor_.run({loss_}, feeds_)[0].item<double>();
}

LinearModel ResidualObjective::linearize(const Vector& values) const {
  parameters_.set_values(values);
  const std::vector<Tensor> results = executor_.run(model_fetches_, feeds_);
  return {results[0], results[1].item<std::int64_t>()};
}

}  // namespace gradgraph::minimization
